"""The compressor for Zarr format 2."""

from svdcodec.base.extras import require_extra

require_extra("numcodecs", "zarr")

from svdcodec.integrations.numcodecs import Svdi  # noqa: E402

__all__ = ["Svdi"]
