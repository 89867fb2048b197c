"""`Image.open` for .svdi, and the registration of the plugin."""

import io
import os
from functools import wraps
from typing import IO, Any

from PIL import Image, ImageFile, ImagePalette

from svdcodec.base.raster import Raster
from svdcodec.decoder.image import decode_raster
from svdcodec.errors import SvdiError
from svdcodec.format.container import SIGNATURE, SvdiFile
from svdcodec.format.metadata_keys.pictures import SAMPLE_MEANING_KEYS
from svdcodec.image_io.pillow_images import create_info, map_rgbx_pixels, to_pillow
from svdcodec.image_io.source_tracking import get_source_record, track_sources
from svdcodec.ndarray.frames import FrameReader, open_frames
lazy from svdcodec.api.jpeg import read_pillow_info
lazy from svdcodec.image_io.sample_conversion import convert_for_display
lazy from svdcodec.integrations import pillow_saving

_UNLIMITED_PIXELS = 1 << 62
"""Pillow checks the size against its own limit, which its users know how to lift."""
_MAX_RETAINED_SIZE = 1 << 25
"""A file up to this size stays in memory once loaded, because a caller may overwrite it and then save the image."""
_DRAFT_FACTORS = (8, 4, 2)
_ENCODED_FILE_OPTION = "svdcodec_encoded_file"


class SvdiImageFile(ImageFile.ImageFile):
    format = "SVDI"
    format_description = "SVD image"

    # An unpickled image has its pixels, and never passes through `_open`.
    n_frames = 1
    is_animated = False
    is_exact = False
    """Whether the file is lossless or bounded, so that saving it again is exact by default."""
    is_reversible = False
    """Whether the file holds a JPEG."""
    _reader: FrameReader | None = None
    _frame_index = 0
    _reduce = 1

    def _open(self) -> None:
        assert self.fp
        file = SvdiFile(self.fp)
        self._reader = open_frames(file, max_pixels=_UNLIMITED_PIXELS)
        self.n_frames = len(self._reader)
        self.is_animated = self.n_frames > 1
        self.is_exact = file.header.fidelity != "lossy"
        self.is_reversible = file.header.layout == "jpeg"
        self._describe_frame(0)
        if self.is_reversible:
            self.info = self.info | read_pillow_info(file)

    def tell(self) -> int:
        return self._frame_index

    def seek(self, frame: int) -> None:
        if not 0 <= frame < self.n_frames:
            raise EOFError(f"frame {frame} is outside the file's {self.n_frames} frame(s)")
        if frame != self._frame_index:
            self._describe_frame(frame)
            self._im = None

    def draft(self, mode: str | None, size: tuple[int, int] | None) -> tuple[str, tuple[int, int, float, float]] | None:
        """Decode at a half, a quarter or an eighth of the size, if that is still at least `size`."""
        is_indexed = self.mode in ("1", "P", "PA") or "transparency" in self.info  # averaging would change the mode
        if not size or is_indexed or self._reader is None or self._im is not None or self._reduce != 1:
            return None
        width, height = self.size
        self._reduce = next((n for n in _DRAFT_FACTORS if width // n >= size[0] and height // n >= size[1]), 1)
        self._size = -(-width // self._reduce), -(-height // self._reduce)
        return self.mode, (0, 0, width / self._reduce, height / self._reduce)

    def load(self) -> Any:
        if self._im is None:
            raster = self._decode_frame(self._get_reader())
            if not raster.metadata.keys().isdisjoint(SAMPLE_MEANING_KEYS):
                raster = convert_for_display(raster)
            is_padded = self.mode == "RGB" and raster.channels == 4
            self.im = map_rgbx_pixels(raster.samples) if is_padded else to_pillow(raster).im
            self.readonly = 0
            self._retain_file()
            if not self.is_animated:
                self._release_file()
        return Image.Image.load(self)

    def verify(self) -> None:
        """Check every checksum."""
        if self._reader is None:
            raise RuntimeError("verify must be called directly after open")
        self._reader.file.check_complete()
        self._reader.file.verify()
        self._release_file()

    def _get_reader(self) -> FrameReader:
        if self._reader is None or self.fp is None:
            raise ValueError("the image's file is closed: call load() before that, or open it again")
        return self._reader

    def _describe_frame(self, index: int) -> None:
        reader = self._get_reader()
        header = reader.get_header(index)
        if header.mode is None:
            raise SvdiError(
                f"Pillow has no mode for {header.channels} channel(s) of {header.dtype}: "
                "svdcodec.decode gives them as an array"
            )
        if index and Image.MAX_IMAGE_PIXELS and header.width * header.height > 2 * Image.MAX_IMAGE_PIXELS:
            raise Image.DecompressionBombError(f"frame {index} has {header.width}x{header.height} pixels")
        metadata = reader.read_metadata(index)
        self._frame_index = index
        self._reduce = 1
        self._mode = header.mode
        self._size = header.width, header.height
        self.palette = ImagePalette.raw("RGB", metadata.get("palette", b"")) if header.colour == "palette" else None
        self.info = create_info({key: metadata[key] for key in metadata if key not in SAMPLE_MEANING_KEYS})
        if header.nodata is not None:
            self.info["nodata"] = header.nodata.item()

    def _decode_frame(self, reader: FrameReader) -> Raster:
        partial = ImageFile.LOAD_TRUNCATED_IMAGES
        if not reader.file.header.is_single_image:
            if not partial:
                reader.file.check_complete()
            return reader.decode_frame(self._frame_index, reduce=self._reduce)
        return decode_raster(
            reader.file, reduce=self._reduce, partial=partial, max_pixels=_UNLIMITED_PIXELS, padded=True
        )

    def _retain_file(self) -> None:
        assert self.fp
        record = get_source_record(self)
        if record.path and record.data is None and self.fp.seek(0, io.SEEK_END) <= _MAX_RETAINED_SIZE:
            self.fp.seek(0)
            record.data = self.fp.read()

    def _release_file(self) -> None:
        super().verify()  # all that it does is close the file
        self._reader = None


def _save_frame(image: Image.Image, file: IO[bytes], _: str | bytes) -> None:
    file.write(image.encoderinfo.get(_ENCODED_FILE_OPTION) or pillow_saving.encode_current_frame(image))


def _save_all_frames(image: Image.Image, file: IO[bytes], _: str | bytes) -> None:
    file.write(pillow_saving.encode_all_frames(image))


def _is_existing_svdi_target(target: Any, format_name: str | None) -> bool:
    if not isinstance(target, str | bytes | os.PathLike):
        return False
    is_svdi = format_name.upper() == "SVDI" if format_name else os.fsdecode(target).lower().endswith(".svdi")
    return is_svdi and os.path.isfile(target)


def _encode_before_overwriting() -> None:
    """Pillow empties a file before it calls a plugin, so an invalid option would lose the old file."""
    save = Image.Image.save

    @wraps(save)
    def save_encoded(image: Image.Image, fp: Any, format: str | None = None, **options: Any) -> None:
        if _is_existing_svdi_target(fp, format):
            encoded = io.BytesIO()
            save(image, encoded, "SVDI", **options)
            options = {_ENCODED_FILE_OPTION: encoded.getvalue()}
        save(image, fp, format, **options)

    Image.Image.save = save_encoded  # type: ignore[assignment, method-assign]


def register() -> None:
    Image.register_open("SVDI", SvdiImageFile, lambda prefix: prefix.startswith(SIGNATURE))
    Image.register_save("SVDI", _save_frame)
    Image.register_save_all("SVDI", _save_all_frames)
    Image.register_extension("SVDI", ".svdi")
    Image.register_mime("SVDI", "image/x-svdi")
    track_sources()
    _encode_before_overwriting()
