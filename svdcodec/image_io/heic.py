"""HEIC files, and other HEIF files that libheif decodes."""

from dataclasses import replace
from io import BytesIO
from typing import Any

import numpy as np

from svdcodec.base.extras import require_extra
from svdcodec.base.image_data import ImageData
from svdcodec.base.raster import Raster
from svdcodec.image_io.exif import set_orientation
from svdcodec.image_io.frames import select_frame
from svdcodec.image_io.heif_container import HeifContainer, parse_container
from svdcodec.image_io.heif_metadata import collect_other_content, has_rgb_planes, list_picture_ids, parse_item_metadata
from svdcodec.image_io.interface import InputFile, UnsupportedImageError
from svdcodec.image_io.pillow_decoding import assemble_image
from svdcodec.image_io.sample_conversion import create_picture


def read(source: InputFile) -> ImageData:
    """Read every picture, in the file's order. libheif applies the rotation, so the samples are upright."""
    pillow_heif = require_extra("pillow_heif", "heif")
    data = source.stream.read()
    container = parse_container(data)
    if source.frame is None and any(box.box_type == b"moov" for box in container.other_boxes):
        raise UnsupportedImageError("the HEIF file holds an image sequence, which is not supported")
    images = pillow_heif.open_heif(BytesIO(data), convert_hdr_to_8bit=False, hdr_to_16bit=False)
    picture_ids = sorted(list_picture_ids(container))
    if len(picture_ids) != len(images):  # the others are then kept as attachments
        picture_ids = [container.primary_id]
        images = [images[images.primary_index]]
    frames = [_decode_picture(image, container, item_id) for image, item_id in zip(images, picture_ids, strict=True)]
    lossy_size = None if has_rgb_planes(container, container.primary_id) else len(data)
    return select_frame(assemble_image(frames, collect_other_content(container, picture_ids), lossy_size), source.frame)


def _decode_picture(image: Any, container: HeifContainer, item_id: int) -> Raster:
    metadata = set_orientation(parse_item_metadata(container, item_id), 1)
    raster = create_picture(np.array(image), metadata)
    if raster.samples.dtype == np.uint16 and image.info["bit_depth"] != 16:
        metadata = metadata | {"bit_depth": image.info["bit_depth"]}
    if image.premultiplied_alpha:
        metadata = metadata | {"associated_alpha": 1}
    return replace(raster, metadata=metadata)
