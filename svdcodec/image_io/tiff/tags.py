"""TIFF tag numbers and enumerations, and the tags' groups."""

from enum import IntEnum


class Tag(IntEnum):
    NEW_SUBFILE_TYPE = 254
    SUBFILE_TYPE = 255
    IMAGE_WIDTH = 256
    IMAGE_LENGTH = 257
    BITS_PER_SAMPLE = 258
    COMPRESSION = 259
    PHOTOMETRIC = 262
    IMAGE_DESCRIPTION = 270
    STRIP_OFFSETS = 273
    ORIENTATION = 274
    SAMPLES_PER_PIXEL = 277
    ROWS_PER_STRIP = 278
    STRIP_BYTE_COUNTS = 279
    MAX_SAMPLE_VALUE = 281
    X_RESOLUTION = 282
    Y_RESOLUTION = 283
    PLANAR_CONFIGURATION = 284
    RESOLUTION_UNIT = 296
    TRANSFER_FUNCTION = 301
    PREDICTOR = 317
    WHITE_POINT = 318
    PRIMARY_CHROMATICITIES = 319
    COLOR_MAP = 320
    TILE_WIDTH = 322
    TILE_LENGTH = 323
    TILE_OFFSETS = 324
    TILE_BYTE_COUNTS = 325
    SUB_IFDS = 330
    INK_SET = 332
    EXTRA_SAMPLES = 338
    SAMPLE_FORMAT = 339
    YCBCR_COEFFICIENTS = 529
    YCBCR_SUBSAMPLING = 530
    YCBCR_POSITIONING = 531
    REFERENCE_BLACK_WHITE = 532
    XMP = 700
    MODEL_PIXEL_SCALE = 33550
    IPTC = 33723
    MODEL_TIEPOINT = 33922
    MODEL_TRANSFORMATION = 34264
    PHOTOSHOP = 34377
    ICC_PROFILE = 34675
    GEO_KEY_DIRECTORY = 34735
    GEO_DOUBLE_PARAMS = 34736
    GEO_ASCII_PARAMS = 34737
    PHOTOSHOP_LAYERS = 37724
    GDAL_METADATA = 42112
    GDAL_NODATA = 42113
    LERC_PARAMETERS = 50674
    DNG_VERSION = 50706
    RPC_COEFFICIENTS = 50844
    # These two are svdcodec's own, from the range that TIFF 6.0 leaves free for private use.
    SVDI_PAGE_METADATA = 65111
    SVDI_FILE_METADATA = 65112
    NDPI_FORMAT = 65420


class Photometric(IntEnum):
    MIN_IS_WHITE = 0
    MIN_IS_BLACK = 1
    RGB = 2
    PALETTE = 3
    MASK = 4
    SEPARATED = 5
    YCBCR = 6
    CIELAB = 8
    CFA = 32803
    LOG_L = 32844
    LOG_LUV = 32845
    LINEAR_RAW = 34892


class ExtraSample(IntEnum):
    UNSPECIFIED = 0
    ASSOCIATED_ALPHA = 1
    ALPHA = 2


class SampleFormat(IntEnum):
    UINT = 1
    INT = 2
    FLOAT = 3
    COMPLEX_INT = 5
    COMPLEX_FLOAT = 6


class Compression(IntEnum):
    NONE = 1
    OLD_JPEG = 6
    JPEG = 7
    DEFLATE = 8
    LERC = 34887
    WEBP = 50001


REDUCED_RESOLUTION_FLAG = 1
MASK_FLAG = 4
CONTIGUOUS = 1
PLANAR = 2

_FILL_ORDER_FREE_SPACE_AND_FAX_TAGS = (266, 288, 289, 292, 293, 326, 327, 328)
_JPEG_TAGS = (347, *range(512, 522))
_DEPTH_TAGS = (32997, 32998)
STORAGE_TAGS = frozenset(
    {
        Tag.IMAGE_WIDTH,
        Tag.IMAGE_LENGTH,
        Tag.BITS_PER_SAMPLE,
        Tag.COMPRESSION,
        Tag.PHOTOMETRIC,
        Tag.STRIP_OFFSETS,
        Tag.SAMPLES_PER_PIXEL,
        Tag.ROWS_PER_STRIP,
        Tag.STRIP_BYTE_COUNTS,
        Tag.PLANAR_CONFIGURATION,
        Tag.PREDICTOR,
        Tag.TILE_WIDTH,
        Tag.TILE_LENGTH,
        Tag.TILE_OFFSETS,
        Tag.TILE_BYTE_COUNTS,
        Tag.SUB_IFDS,
        Tag.EXTRA_SAMPLES,
        Tag.SAMPLE_FORMAT,
        Tag.YCBCR_SUBSAMPLING,
        Tag.YCBCR_POSITIONING,
        Tag.LERC_PARAMETERS,
        *_FILL_ORDER_FREE_SPACE_AND_FAX_TAGS,
        *_JPEG_TAGS,
        *_DEPTH_TAGS,
    }
)
"""How one file stores its samples. The writer states these anew."""

INSTRUMENT_POINTER_TAGS = {
    33560: "sis",
    33628: "stk",
    33629: "stk",
    33630: "stk",
    33631: "stk",
    34412: "lsm",
    37706: "tvips",
    51192: "dectris",
}
"""Tags whose values reach beyond their stated size and so cannot be copied, with tifffile's name for their format."""

SAMPLE_RANGE_TAGS = (280, 281, 340, 341)
"""The smallest and largest value of each band."""
