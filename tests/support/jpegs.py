"""JPEG files for tests, and what `encode_jpeg` did with them."""

import io
import struct

import numpy as np
from PIL import Image

from support.images import make_photo
from svdcodec.format.container import SectionType, open_svdi, serialize_file
from svdcodec.format.jpeg_markers import END_OF_IMAGE, START_OF_IMAGE, Marker, build_segment
from svdcodec.layouts.jpeg import markers
from svdcodec.layouts.jpeg.encoder import build_header, encode_image
from svdcodec.layouts.jpeg.markers import Component, Frame, Scan
from svdcodec.layouts.jpeg.records import read_primary_record
from svdcodec.layouts.jpeg.scan_writer import ScanWriter
from svdcodec.layouts.jpeg.stripes import allocate_coefficients, count_scan_blocks

# Every symbol has a code, so these tables fit any scan.
_DC_TABLE = bytes([0, 0, 0, 0, 16, *[0] * 11, *range(16)])
_AC_TABLE = bytes([*[0] * 7, 128, 0, 0, 64, 0, 0, 0, 0, 64, *range(256)])
PROGRESSION = ((0, 0, 0, 1), (1, 5, 0, 2), (6, 63, 0, 2), (1, 63, 2, 1), (0, 0, 1, 0), (1, 63, 1, 0))
"""Ss, Se, Ah and Al of each scan."""


def save_jpeg(pixels, mode=None, file_format="JPEG", **options):
    output = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(output, file_format, **options)
    return output.getvalue()


def make_jpeg(height=120, width=136, mode=None, **options):
    return save_jpeg(make_photo(height, width), mode, **options)


def read_pixels(jpeg, reduce=1):
    with Image.open(io.BytesIO(jpeg)) as image:
        image.draft(None, (image.width // reduce, image.height // reduce))
        return np.asarray(image)


def read_record(svdi):
    with open_svdi(svdi) as file:
        return read_primary_record(file)


def is_modelled(svdi):
    return read_record(svdi).stripe_mcu_rows > 0


def encode_modelled(jpeg):
    """Model a JPEG that has no trailer even if storing it is smaller, as it can be for noise or a tiny image."""
    image = encode_image(jpeg, 0, len(jpeg), markers.parse_structure(jpeg), effort=0, thread_count=1)
    chunks = [image.record_chunk, *image.streams]
    return serialize_file(build_header(jpeg), [(SectionType.JPEG, [chunk]) for chunk in chunks])


def make_coefficients(frame, random, amplitude=6):
    """Random blocks, of which about half have no AC coefficient and a few reach the last one."""
    coefficients = allocate_coefficients(frame)
    scales = amplitude * np.exp(-np.arange(64) / random.uniform(1, 25, (len(coefficients), 1)))
    scales[random.random(len(coefficients)) < 0.5, 1:] = 0
    coefficients[...] = np.rint(random.laplace(0, 1, scales.shape) * scales)
    return coefficients


def make_frame(height, width, factors, is_progressive=False):
    """`factors` has each component's horizontal and vertical sampling factors."""
    components = tuple(Component(index + 1, *pair, 0) for index, pair in enumerate(factors))
    return Frame(Marker.SOF_PROGRESSIVE if is_progressive else Marker.SOF_EXTENDED, 8, width, height, components)


def write_jpeg(frame, coefficients, *, scans=None, restart_interval=0, random=None, step=3):
    """Write a JPEG that common encoders do not. With `random`, its padding bits and EOB runs are arbitrary.

    `scans` has the component indices, Ss, Se, Ah and Al of each scan.
    """
    all_indices = tuple(range(len(frame.components)))
    if scans is None and frame.marker == Marker.SOF_PROGRESSIVE:
        scans = [((index,), *fields) for fields in PROGRESSION for index in all_indices]
    pieces = [
        START_OF_IMAGE,
        build_segment(Marker.DQT, struct.pack(">B64H", 0x10, *[step] * 64)),
        markers.serialize_frame(frame),
        build_segment(Marker.DHT, b"\x00" + _DC_TABLE + b"\x10" + _AC_TABLE),
        build_segment(Marker.DRI, restart_interval.to_bytes(2)),
    ]
    for indices, start, end, high, low in scans or [(all_indices, 0, 63, 0, 0)]:
        scan = Scan(indices, (_DC_TABLE, _AC_TABLE) * len(indices), start, end, high > 0, low, restart_interval)
        deviations = np.zeros(count_scan_blocks(frame, indices), np.uint8)
        if random:
            deviations[:] = random.integers(0, 150, len(deviations))
        selectors = [field for index in indices for field in (index + 1, 0)]
        pieces.append(build_segment(Marker.SOS, bytes([len(indices), *selectors, start, end, 16 * high + low])))
        pieces.append(ScanWriter(frame, scan, deviations).write_stripe(frame, coefficients))
    return b"".join([*pieces, END_OF_IMAGE])


def make_unusual_jpeg(factors, is_progressive=False, height=90, width=107, amplitude=6, **options):
    frame = make_frame(height, width, factors, is_progressive)
    return write_jpeg(frame, make_coefficients(frame, np.random.default_rng(0), amplitude), **options)


def make_mpo():
    """Two frames, and then bytes that stand for a video."""
    second_frame = Image.fromarray(make_photo(96, 96)[::-1])
    return make_jpeg(64, 80, file_format="MPO", save_all=True, append_images=[second_frame]) + b"ftypmp42" * 40


def make_atypical_jpeg():
    """Statistics that no photo has, so that tuning the model pays."""
    frame = make_frame(512, 512, [(1, 1)])
    coefficients = allocate_coefficients(frame)
    coefficients[:, 1:6] = [9, 0, -40, 0, 90]
    coefficients[:, 1:6] += np.random.default_rng(0).integers(-2, 3, (len(coefficients), 5))
    return write_jpeg(frame, coefficients)
