"""From samples to a patch bitstream."""
