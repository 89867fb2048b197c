"""One package for each bitstream layout. Other code reaches them through `registry`."""
