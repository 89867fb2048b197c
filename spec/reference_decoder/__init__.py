"""A slow decoder of .svdi files that follows the specification and shares no code with svdcodec.

It is for valid files: it checks the checksums and the ends of streams, and little else. Python's `sum` is the
specification's Σ, and numpy keeps float32 beside a Python number, so most formulas stand as they are written.
"""
