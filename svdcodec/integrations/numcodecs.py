"""The compressor for Zarr format 2."""

from dataclasses import dataclass
from typing import Any

from numcodecs.abc import Codec
from numcodecs.compat import ensure_bytes, ensure_ndarray, ndarray_copy

from svdcodec.ndarray.zarr_chunks import ChunkCodec, decode_chunk


@dataclass(frozen=True, kw_only=True)
class Svdi(ChunkCodec, Codec):
    """Give it to Zarr as `compressors=`."""

    codec_id = "svdi"

    def get_config(self) -> dict[str, Any]:
        return {"id": self.codec_id, **self.get_configuration()}

    def encode(self, buf: Any) -> bytes:
        # Callers take what `decode` gives as the bytes that were in memory.
        chunk = ensure_ndarray(buf)
        return self.encode_chunk(chunk, is_transposed=chunk.flags.fnc)

    def decode(self, buf: Any, out: Any = None) -> Any:
        return ndarray_copy(decode_chunk(ensure_bytes(buf)).ravel(), out)
