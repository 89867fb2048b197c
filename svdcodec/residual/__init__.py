"""The residual layer that makes a lossy file bounded or exact."""
