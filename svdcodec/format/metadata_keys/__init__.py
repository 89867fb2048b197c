"""The known metadata keys, by the kind of source that they come from."""

from svdcodec.format.metadata_keys.pictures import PICTURE_KEYS
from svdcodec.format.metadata_keys.rasters import RASTER_KEYS

KEYS = PICTURE_KEYS | RASTER_KEYS
