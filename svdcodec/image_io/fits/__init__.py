"""FITS images and cubes, in astropy's axis order and with its values."""

from svdcodec.image_io.fits.reader import read
from svdcodec.image_io.fits.writer import find_losses, write

__all__ = ["find_losses", "read", "write"]
