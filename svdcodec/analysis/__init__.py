"""Measurements of a source image that guide the encoders."""
