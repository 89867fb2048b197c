"""The serializer for Zarr format 3."""

import asyncio
from dataclasses import dataclass
from typing import Any, Self

from zarr.abc.buffer import Buffer, NDBuffer
from zarr.abc.codec import ArrayBytesCodec
from zarr.core.array_spec import ArraySpec

from svdcodec.ndarray.zarr_chunks import ChunkCodec, decode_chunk


@dataclass(frozen=True, kw_only=True)
class SvdiCodec(ChunkCodec, ArrayBytesCodec):
    """Give it to Zarr as `serializer=`, with `compressors=None`. The array's fill value stays exact."""

    is_fixed_size = False

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(**data.get("configuration", {}))

    def to_dict(self) -> dict[str, Any]:
        return {"name": "svdi", "configuration": self.get_configuration()}

    def evolve_from_array_spec(self, array_spec: ArraySpec) -> Self:
        # Unlike `validate`, Zarr also calls this on the codecs inside a shard.
        self.check_array(array_spec.dtype.to_native_dtype(), array_spec.ndim)
        return self

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError("a chunk's size depends on its samples")

    async def _encode_single(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        chunk = chunk_data.as_numpy_array().astype(chunk_spec.dtype.to_native_dtype(), copy=False)
        data = await asyncio.to_thread(self.encode_chunk, chunk, chunk_spec.fill_value)
        return chunk_spec.prototype.buffer.from_bytes(data)

    async def _decode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        dtype = chunk_spec.dtype.to_native_dtype()
        chunk = await asyncio.to_thread(decode_chunk, chunk_data.to_bytes(), dtype, chunk_spec.shape)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(chunk)
