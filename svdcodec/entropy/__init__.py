"""Entropy coders. Each takes its tables as arguments."""
