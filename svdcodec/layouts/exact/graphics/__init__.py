"""Exact method 128: a context-mixing coder for screenshots, charts, scans, masks and alpha."""
