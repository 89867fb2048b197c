"""The specification of the .svdi format, with its reference decoder and conformance files."""
