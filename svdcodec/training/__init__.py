"""The trainers of the built-in models."""
