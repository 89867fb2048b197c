"""From a patch bitstream to samples."""
