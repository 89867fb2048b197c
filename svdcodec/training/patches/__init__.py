"""The trainer of the patch layout's model."""
