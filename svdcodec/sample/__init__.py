"""A photo to try things on: astronaut Eileen Collins, by NASA, in the public domain, as scikit-image ships it."""

from pathlib import Path

PHOTO = Path(__file__).with_name("astronaut.png")
