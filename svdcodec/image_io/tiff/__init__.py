"""TIFF and BigTIFF, with their GeoTIFF, OME and ImageJ variants."""

from svdcodec.base.image_data import ImageData
from svdcodec.image_io.interface import InputFile
from svdcodec.image_io.sidecars import add_georeferencing
from svdcodec.image_io.tiff.writer import find_losses, write
lazy from svdcodec.image_io.tiff.reader import read_tiff

__all__ = ["find_losses", "read", "write"]


def read(source: InputFile) -> ImageData:
    return add_georeferencing(read_tiff(source), source)
