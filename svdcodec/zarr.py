"""The serializer for Zarr format 3."""

from svdcodec.base.extras import require_extra

require_extra("zarr", "zarr")

from svdcodec.integrations.zarr_v3 import SvdiCodec  # noqa: E402

__all__ = ["SvdiCodec"]
