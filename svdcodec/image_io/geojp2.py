"""The georeferencing inside a JPEG 2000 file: GeoJP2, which is a TIFF in a box, and GMLJP2."""

from svdcodec.format.metadata import Metadata
from svdcodec.image_io import gdal
from svdcodec.image_io.boxes import list_boxes
from svdcodec.image_io.georeferencing import get_affine_transform
from svdcodec.image_io.ifd import parse_exif
from svdcodec.image_io.tiff.standard_fields import decode_geotiff_fields

_GEOJP2_UUID = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
_WORLD_FILE_UUID = bytes.fromhex("96a9f1f1dc98402da7aed68e34451809")
_GML_LABEL = b"lbl gml.data"


def read_georeferencing(data: bytes) -> Metadata:
    metadata: Metadata = {}
    needs_gdal = False
    for box_type, view in list_boxes(data):
        body = bytes(view) if box_type in (b"uuid", b"asoc") else b""
        if body.startswith(_GEOJP2_UUID):
            metadata = decode_geotiff_fields(
                parse_exif(body.removeprefix(_GEOJP2_UUID), skips_corrupt_fields=False).fields
            )
        needs_gdal |= body.startswith(_WORLD_FILE_UUID) or (box_type == b"asoc" and body[4:].startswith(_GML_LABEL))
    if needs_gdal and not ("geo_keys" in metadata and get_affine_transform(metadata)):
        return gdal.read_jpeg2000_georeferencing(data)
    return metadata
