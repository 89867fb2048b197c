"""The image formats other than .svdi: how each is recognized, and which module reads and writes it."""

import re
from dataclasses import dataclass
from importlib import import_module
from pathlib import PurePath

from svdcodec.image_io.interface import FormatReader, FormatWriter

PILLOW_MODULE = "pillow_formats"
SIGNATURE_SIZE = 512
"""Every signature lies within this many bytes of a file's start."""


@dataclass(frozen=True, slots=True)
class ImageFormat:
    name: str
    module_name: str
    """In `svdcodec.image_io`. It is imported on first use."""
    suffixes: tuple[str, ...]
    signature: bytes | None = None
    """A regular expression for the start of a file. A format without one is recognized by its suffix."""
    is_writable: bool = True
    is_readable: bool = True
    lossy_bit_depth: int | None = None
    """The largest depth of its lossy mode, if it has one that takes a quality."""

    def load_reader(self) -> FormatReader:
        return import_module(f"svdcodec.image_io.{self.module_name}")

    def load_writer(self) -> FormatWriter:
        return import_module(f"svdcodec.image_io.{self.module_name}")


_TIFF_SIGNATURE = rb"II[*+]\0|MM\0[*+]"
_AVIF_SIGNATURE = rb"....ftyp(?:avi[fs]|m[is]f1(?:....){1,12}avi[fs])"
_HEIF_SIGNATURE = rb"....ftyp(?:he[iv][cmsx]|m[is]f1)"
_JPEG2000_SIGNATURE = rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  \r\n\x87\n"
_NETPBM_SIGNATURE = rb"P[1-6fF](?:\s|#[^\n]*+)++\d++\s++\d|P7\n(?:#[^\n]*+\n)*+(?:WIDTH|HEIGHT|DEPTH|MAXVAL|TUPLTYPE)"
_SELF_NAMED_FORMATS = ("BLP", "DDS", "ICNS", "ICO", "IM", "MSP", "PCX", "QOI", "XBM")
_READ_ONLY_FORMATS: dict[str, tuple[str, ...]] = {
    "CUR": (".cur",),
    "DCX": (".dcx",),
    "FLI": (".fli", ".flc"),
    "FTEX": (".ftc", ".ftu"),
    "GBR": (".gbr",),
    "IMT": (),
    "MCIDAS": (),
    "PCD": (".pcd",),
    "PIXAR": (".pxr",),
    "PSD": (".psd",),
    "SPIDER": (),
    "SUN": (".ras",),
    "XPM": (".xpm",),
    "XVTHUMB": (),
}

# The first matching signature wins: a DICOM file may start with a TIFF header.
FORMATS = (
    ImageFormat("DICOM", "refused_formats", (".dcm", ".dicom"), rb".{128}DICM", is_writable=False),
    ImageFormat("TIFF", "tiff", (".tif", ".tiff", ".ome.tif", ".ome.tiff", ".btf", ".tf8"), _TIFF_SIGNATURE),
    ImageFormat("DNG", "refused_formats", (".dng",), is_writable=False),
    ImageFormat("NumPy", "npy", (".npy",), rb"\x93NUMPY"),
    ImageFormat("FITS", "fits", (".fits", ".fit", ".fts"), rb"SIMPLE  ="),
    ImageFormat("NIfTI", "refused_formats", (".nii", ".nii.gz"), rb".{344}n[+i]1\0|.{4}n[+i]2\0", is_writable=False),
    ImageFormat("OpenEXR", "refused_formats", (".exr",), rb"v/1\x01", is_writable=False),
    ImageFormat("PNG", "png", (".png", ".apng"), rb"\x89PNG\r\n\x1a\n"),
    ImageFormat("JPEG", "jpeg", (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"), rb"\xff\xd8\xff", lossy_bit_depth=8),
    ImageFormat("WebP", "webp", (".webp",), rb"RIFF....WEBP", lossy_bit_depth=8),
    ImageFormat("GIF", "gif", (".gif",), rb"GIF8[79]a"),
    ImageFormat("AVIF", "avif", (".avif", ".avifs"), _AVIF_SIGNATURE, lossy_bit_depth=12),
    ImageFormat("HEIC", "heic", (".heic", ".heif", ".hif", ".heics"), _HEIF_SIGNATURE, is_writable=False),
    ImageFormat("JPEG XL", "jpeg_xl", (".jxl",), rb"\xff\x0a|\0\0\0\x0cJXL \r\n\x87\n", is_writable=False),
    ImageFormat("JPEG 2000", "jpeg2000", (".jp2", ".jpf", ".jpx", ".j2k", ".j2c", ".jpc"), _JPEG2000_SIGNATURE),
    ImageFormat("Netpbm", "netpbm", (".pbm", ".pgm", ".ppm", ".pnm", ".pam", ".pfm"), _NETPBM_SIGNATURE),
    # From here on, the names are Pillow's.
    ImageFormat("BMP", PILLOW_MODULE, (".bmp",), rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0"),
    ImageFormat("DIB", PILLOW_MODULE, (".dib",)),
    ImageFormat("TGA", PILLOW_MODULE, (".tga", ".icb", ".vda", ".vst")),
    ImageFormat("SGI", PILLOW_MODULE, (".sgi", ".bw", ".rgb", ".rgba")),
    *(ImageFormat(name, PILLOW_MODULE, (f".{name.lower()}",)) for name in _SELF_NAMED_FORMATS),
    *(ImageFormat(name, PILLOW_MODULE, suffixes, is_writable=False) for name, suffixes in _READ_ONLY_FORMATS.items()),
    ImageFormat("EPS", PILLOW_MODULE, (".eps", ".ps"), is_readable=False),
    ImageFormat("PDF", PILLOW_MODULE, (".pdf",), is_readable=False),
    ImageFormat("PALM", PILLOW_MODULE, (".palm",), is_readable=False),
)


def find_format_by_content(prefix: bytes) -> ImageFormat | None:
    """Return the format whose signature matches a file's first `SIGNATURE_SIZE` bytes."""
    for image_format in FORMATS:
        if image_format.signature and re.match(image_format.signature, prefix, re.DOTALL):
            return image_format
    return None


def find_format_by_suffix(suffix: str) -> ImageFormat | None:
    return _FORMATS_BY_SUFFIX.get(suffix.lower())


def get_suffix(path: PurePath) -> str:
    """Return the path's suffix in lower case. It has two parts if they are registered, as ".nii.gz" is."""
    compound_suffix = "".join(path.suffixes[-2:]).lower()
    return compound_suffix if compound_suffix in _FORMATS_BY_SUFFIX else path.suffix.lower()


_FORMATS_BY_SUFFIX = {suffix: image_format for image_format in FORMATS for suffix in image_format.suffixes}
