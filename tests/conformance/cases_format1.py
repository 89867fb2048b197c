"""The inputs and options of the first format's conformance files. Today's encoder gives them other bytes."""

from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image
from support.containers import split_file
from support.images import make_field, make_motifs, make_photo, make_screenshot
from support.patch_files import encode_tiled

import svdcodec
from svdcodec.base.raster import Raster
from svdcodec.format.band_transform import parse_band_transform
from svdcodec.format.byte_io import compress_bytes
from svdcodec.format.container import SectionType, serialize_file
from svdcodec.layouts.exact.methods import BIT_PACKED_METHODS, DELTA_HORIZONTAL, DELTA_VERTICAL, PALETTE, PLANAR
from svdcodec.layouts.exact.palette import find_palette, serialize_palette
from svdcodec.layouts.exact.zstd_encoder import serialize_samples

# Naming the layout keeps the encoder from storing such small images exactly.
encode_patches = partial(svdcodec.encode, layout="patches")
encode_plane = partial(svdcodec.encode, layout="plane")
encode_tiled_patches = partial(encode_tiled, layout="patches")
encode_tiled_plane = partial(encode_tiled, layout="plane")


def replace_restored_count(data, restored_component_count):
    header, sections = split_file(data)
    (chunk,) = chunks = dict(sections)[SectionType.BAND_TRANSFORM]
    band_transform = parse_band_transform(chunk, header)
    quantizer = band_transform.quantizer._replace(restored_component_count=restored_component_count)
    chunks[0] = replace(band_transform, quantizer=quantizer).to_bytes()
    return serialize_file(header, sections)


def truncate_to_fraction(data, fraction):
    return svdcodec.truncate(data, int(len(data) * fraction))


def make_grey(height, width):
    return make_photo(height, width)[..., 1]


def make_stripes():
    """Sharp, slanted stripes, which need many coefficients in small patches."""
    y, x = np.ogrid[:128, :128]
    amplitudes = np.random.default_rng(0).uniform(30, 100, (16, 16)).repeat(8, 0).repeat(8, 1)
    return np.rint(128 + amplitudes * np.sin((x % 8 + 2 * (y % 8)) * 0.5)).astype(np.uint8)


def insert_values(samples, *values):
    """Write each value to a rectangle near the bottom right, so that the first tiles' mask chunks are empty."""
    for index, value in enumerate(values):
        samples[-9 - 3 * index : -6 - 3 * index, -20 + index : -4] = value
    return samples


def encode_with_methods(samples, methods):
    """Return an exact file with a tile for each method, whatever the encoder would choose."""
    header, _ = split_file(encode_patches(samples, lossless=True))
    header = replace(header, layout="exact", model=0, ranks=(), tile_width=32, tile_height=32)
    chunks = []
    for tile_index, method in zip(range(header.tile_count), methods, strict=True):
        values = np.atleast_3d(samples)[header.get_tile_rect(tile_index).to_slices()].view(f"u{samples.itemsize}")
        palette_bytes = b""
        if method & PALETTE:
            palette, values = find_palette(values, 1024)
            palette_bytes = serialize_palette(palette)
        chunks.append(bytes([method]) + compress_bytes(palette_bytes + serialize_samples(values, method)))
    return serialize_file(header, [(SectionType.SAMPLES, chunks)])


def encode_bit_packed():
    bit_depths = np.repeat([1, 2, 4], 64)[:-3, None]
    methods = [method | delta for method in BIT_PACKED_METHODS.values() for delta in (0, DELTA_VERTICAL)]
    return encode_with_methods((make_photo(5, 189) >> 8 - bit_depths).astype(np.uint8), methods)


def encode_with_unknown_sections():
    header, sections = split_file(encode_tiled_patches(make_grey(40, 70), quality=40))
    tile_chunks = [b"later" * tile_index for tile_index in range(header.tile_count)]
    long_chunk = bytes(300)  # its length takes two bytes
    return serialize_file(header, [(64, [long_chunk]), *sections[:2], (65, tile_chunks), *sections[2:]])


def encode_lossy_with_residual():
    header, sections = split_file(encode_patches(make_grey(24, 40), max_error=3))
    return serialize_file(replace(header, fidelity="lossy", max_error=0), sections)


def encode_off_lattice():
    samples = np.rint(make_field((24, 40), "f4") * 4) / 4
    samples[3, 5] = 0.1
    samples[20, 7] = -0.0
    return encode_tiled_patches(samples, lossless=True, residual_step=0.25)


METADATA = {
    "comment": b"conformance",
    "dpi": (72.0, 300.0),
    "srgb": 0,
    "text": {"Title": "UΣVᵀ"},
    "photoshop": {1028: b"\x1c\x02\x00\x00\x02\x00\x04"},
}
CASES = {
    "patches-photo": lambda: encode_tiled_patches(make_photo(150, 170), quality=70, tile_size=96),
    "patches-psnr": lambda: encode_patches(make_photo(96, 128), psnr=36),
    "patches-fine": lambda: encode_patches(make_field((64, 64), "u1", noise=0.1), psnr=40),
    "patches-coarse": lambda: encode_patches(make_photo(256, 256), quality=5),
    "patches-texture": lambda: encode_patches(make_stripes(), psnr=34),
    "patches-rotations-small": lambda: encode_patches(make_motifs(16), psnr=32),
    "patches-rotations-large": lambda: encode_patches(make_motifs(32), psnr=32),
    "patches-unrestored": lambda: replace_restored_count(encode_patches(make_photo(40, 50), quality=50), 0),
    "patches-all-restored": lambda: replace_restored_count(encode_patches(make_photo(40, 50), quality=95), 3),
    "patches-one-pixel": lambda: encode_patches(make_photo(1, 1), quality=80),
    "patches-truncated": lambda: truncate_to_fraction(encode_tiled_patches(make_photo(70, 90), quality=85), 0.5),
    "patches-alpha": lambda: encode_tiled_patches(np.dstack([make_photo(70, 70), make_grey(70, 70) & 192]), quality=50),
    "patches-cmyk": lambda: encode_patches(
        Raster(np.dstack([make_photo(33, 47), make_grey(33, 47)]), "cmyk"), quality=60
    ),
    "patches-ycbcr": lambda: encode_patches(Image.fromarray(make_photo(33, 47)).convert("YCbCr"), psnr=35),
    "patches-lab": lambda: encode_patches(Raster(make_photo(33, 47), "lab"), psnr=30),
    "patches-rgb16": lambda: encode_patches(make_photo(40, 40).astype(">u2") * np.uint16(257), quality=60),
    "patches-many-bands": lambda: encode_patches(make_field((64, 64, 24), "u2", noise=0.002), psnr=35),
    "patches-band-scales": lambda: encode_patches(make_field((33, 40, 3), "f4") * np.float32([1, 1e-4, 1e5]), psnr=40),
    "patches-bands-first": lambda: encode_patches(make_field((33, 20, 3), ">i2").T, rmse=500, channel_axis=0),
    "patches-bands-between": lambda: encode_patches(
        make_field((20, 33, 2), "i1").swapaxes(1, 2), rmse=2, channel_axis=1
    ),
    "mask-floats": lambda: encode_tiled_patches(
        insert_values(make_field((70, 70, 2), "f4"), np.nan, -np.inf, 3e38), rmse=3
    ),
    "nodata-integers": lambda: encode_patches(insert_values(make_field((40, 50), "i1") // 16, 0), rmse=0.6, nodata=0),
    "nodata-floats": lambda: encode_patches(
        insert_values(make_field((40, 50), "f2") / 16 + 1500, 1501), rmse=0.6, nodata=1501
    ),
    "bounded-tiles": lambda: encode_tiled_patches(make_photo(70, 70), max_error=6),
    "bounded-by-band": lambda: encode_patches(make_field((24, 40, 2), "i4"), max_error=[1e7, 3e7]),
    "bounded-masked": lambda: encode_patches(
        insert_values(make_field((24, 40), "f8"), np.nan, -999), max_error=0.5, nodata=-999
    ),
    "bounded-float16": lambda: encode_patches(make_field((24, 40), "f2"), max_error=0.1),
    "lossless-rgb": lambda: encode_patches(make_photo(33, 40), lossless=True),
    "lossless-uint32": lambda: encode_patches(make_field((20, 33), "u4"), lossless=True),
    "lossless-lattice": encode_off_lattice,
    "lossless-float32": lambda: encode_patches(insert_values(make_field((20, 33, 2), "f4"), np.nan), lossless=True),
    "lossless-float64": lambda: encode_patches(make_field((16, 24), "f8"), lossless=True),
    "lossy-with-residual": encode_lossy_with_residual,
    "plane-rank": lambda: encode_plane(make_photo(50, 70), rank=6),
    "plane-colour": lambda: encode_tiled_plane(make_photo(70, 100), psnr=32),
    "plane-truncated": lambda: truncate_to_fraction(encode_plane(make_grey(70, 100), rank=24), 0.6),
    "plane-bounded": lambda: encode_tiled_plane(insert_values(make_field((40, 70), "f4"), np.nan), max_error=1),
    "exact-methods": lambda: encode_with_methods(make_field((3, 505, 3), "u2", noise=0) >> 6, range(16)),
    "exact-packings": encode_bit_packed,
    "exact-palettes": lambda: encode_with_methods(
        make_photo(24, 37), [PALETTE | PLANAR | DELTA_VERTICAL, PALETTE | DELTA_HORIZONTAL]
    ),
    "exact-packed-palette": lambda: encode_with_methods(
        make_photo(20, 30) & 128, [PALETTE | BIT_PACKED_METHODS[4] | DELTA_VERTICAL]
    ),
    "exact-bool": lambda: svdcodec.encode(make_field((37, 45), "?")),
    "exact-floats": lambda: encode_with_methods(
        insert_values(make_field((16, 24), "f8"), np.nan, -0.0), [PLANAR | DELTA_VERTICAL]
    ),
    "exact-screenshot": lambda: encode_tiled(make_screenshot(70, 72), lossless=True),
    "exact-indexed": lambda: svdcodec.encode(Image.fromarray(make_photo(24, 30)).quantize(20), lossless=True),
    "exact-grey-alpha": lambda: encode_with_methods(make_photo(9, 11)[..., :2], [0]),
    "metadata": lambda: encode_patches(Raster(make_photo(16, 16), "rgb", metadata=METADATA), quality=50),
    "unknown-sections": encode_with_unknown_sections,
}
