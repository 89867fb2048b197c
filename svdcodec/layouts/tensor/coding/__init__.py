"""The entropy coding of a block: each function both reads and writes."""
