"""The conformance hash of what svdcodec decodes. As a script, it prints that hash for each file."""

import sys

import numpy as np

import svdcodec
from spec.reference_decoder.dispatch import compute_sample_hash
from svdcodec.decoder.image import decode_raster
from svdcodec.format.container import open_svdi


def decode_conformance_samples(source):
    description = svdcodec.info(source)
    if description.reversible:
        return np.frombuffer(svdcodec.decode_jpeg(source), np.uint8)
    with open_svdi(source) as file:
        if not file.header.grid:
            return np.atleast_3d(decode_raster(file).samples)
    if file.header.has_uniform_frames or not file.header.is_sequence:
        return svdcodec.decode(source, palette_indices=True)
    frames = (svdcodec.decode(source, frame=index, palette_indices=True) for index in range(description.frame_count))
    return np.frombuffer(b"".join(frame.tobytes() for frame in frames), np.uint8)


def compute_package_hash(source):
    return compute_sample_hash(decode_conformance_samples(source))


if __name__ == "__main__":
    print(*map(compute_package_hash, sys.argv[1:]))
