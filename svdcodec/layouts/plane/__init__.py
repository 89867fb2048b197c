"""The plane layout: the truncated SVD of each component."""
