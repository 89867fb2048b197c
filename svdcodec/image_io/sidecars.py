"""What GDAL and ArcGIS keep beside an image: georeferencing, a validity mask, and facts about bands."""

import math
from collections.abc import Iterable
from dataclasses import replace
from io import BytesIO
from pathlib import Path

from svdcodec.base.image_data import FrameSequence, ImageData, Volume
from svdcodec.base.raster import Raster
from svdcodec.format.metadata import Metadata
from svdcodec.format.metadata_keys.pictures import PICTURE_KEYS, SAMPLE_MEANING_KEYS
from svdcodec.format.metadata_keys.rasters import GEOTIFF_KEYS, SIDECAR_SUFFIXES, is_georeferenced
from svdcodec.image_io.georeferencing import get_affine_transform
from svdcodec.image_io.interface import InputFile, UnsupportedImageError
from svdcodec.image_io.lazy_arrays import LazyList
from svdcodec.image_io.validity_mask import convert_mask_band, pack_validity_mask
lazy from svdcodec.image_io import gdal, gdal_xml, geojp2
lazy from svdcodec.image_io.tiff.nodata import parse_nodata
lazy from svdcodec.image_io.tiff.reader import read_tiff

_JP2_SIGNATURE = b"\0\0\0\x0cjP  "
_ERDAS_SIGNATURE = b"EHFA_HEADER_TAG"
_RPC_EXTENSIONS = ("tif", "tiff", "jp2")


def add_georeferencing(image: ImageData, source: InputFile) -> ImageData:
    """Add what the file's sidecars and its JPEG 2000 boxes say. Of several frames, GDAL gives that to the first."""
    if not isinstance(image, FrameSequence):
        return _add_to_single_image(image, source)
    frames = image.frames
    first_frame = frames[0]
    described_frame = _add_to_single_image(first_frame, source)
    if described_frame is first_frame:
        return image
    return replace(image, frames=LazyList(len(frames), lambda index: frames[index] if index else described_frame))


def has_essential_sidecars(path: Path) -> bool:
    """Return whether files beside the image hold more than statistics, so that its own bytes are not all of it."""
    _refuse_erdas_sidecar(path)
    if aux_xml_path := find_file(path, [path.name + ".aux.xml"]):
        root = gdal_xml.parse_aux_xml(aux_xml_path.read_bytes())
        if gdal_xml.has_georeferencing(root):
            return True
        gdal_xml.remove_georeferencing(root)
        gdal_xml.remove_statistics(root)
        if gdal_xml.serialize_aux_xml(root):
            return True
    return bool(find_file(path, [path.name + ".msk"]) or _read_position_files(path, {}))


def read_sidecar_metadata(path: Path, outline: Raster) -> Metadata | None:
    """Return what the sidecars add to an image, or None if `create_sidecars` could not give all of it back.

    `outline` has the image's shape and type, and no metadata.
    """
    if not has_essential_sidecars(path):
        return {}
    described = _add_to_single_image(outline, InputFile(BytesIO(), path))
    metadata = described.metadata
    has_other_position = is_georeferenced(metadata) and get_affine_transform(metadata) is None
    if described.nodata is not None or has_other_position or metadata.keys() & {"validity_mask", "geo_rpc"}:
        return None
    return metadata


def create_sidecars(metadata: Metadata) -> dict[str, bytes]:
    """Return the sidecars of a file that has no place for georeferencing, by the text to append to its name."""
    sidecars = dict(metadata.get("sidecars", {}))
    if transform := get_affine_transform(metadata):
        crs = gdal.read_crs(metadata) if "geo_keys" in metadata else None
        sidecars[".aux.xml"] = gdal_xml.add_georeferencing(sidecars.get(".aux.xml"), transform, crs)
    return sidecars


def _add_to_single_image[T: Raster | Volume](image: T, source: InputFile) -> T:
    source.stream.seek(0)
    if source.stream.read(len(_JP2_SIGNATURE)) == _JP2_SIGNATURE:
        source.stream.seek(0)
        image = replace(image, metadata=image.metadata | geojp2.read_georeferencing(source.stream.read()))
    if source.path is None:
        return image
    _refuse_erdas_sidecar(source.path)
    if not source.frame and (mask_path := find_file(source.path, [source.path.name + ".msk"])):  # the first page's
        image = replace(image, metadata=image.metadata | _read_mask(mask_path, image))
    carried = _read_files(source.path, {suffix: [source.path.name + suffix] for suffix in SIDECAR_SUFFIXES})
    positions = _read_position_files(source.path, image.metadata)
    if aux_xml := carried.pop(".aux.xml", None):
        root = gdal_xml.parse_aux_xml(aux_xml)
        if gdal_xml.has_georeferencing(root):
            positions[".tif.aux.xml"] = aux_xml
        gdal_xml.remove_georeferencing(root)
        items = gdal_xml.extract_sample_items(root)
        image = replace(image, metadata=image.metadata | _parse_sample_meaning(items))
        nodata_text = items.get("nodata", "").encode() or gdal_xml.get_common_nodata(root, _get_plane_shape(image)[2])
        if nodata_text and (nodata := parse_nodata(nodata_text, image.samples.dtype)) is not None:
            image = replace(image, nodata=nodata)
            gdal_xml.remove_nodata(root)
        if remainder := gdal_xml.serialize_aux_xml(root):
            carried[".aux.xml"] = remainder
    if positions:
        image = replace(image, metadata=_resolve_position(image.metadata, positions))
    return replace(image, metadata=image.metadata | {"sidecars": carried}) if carried else image


def _parse_sample_meaning(items: dict[str, str]) -> Metadata:
    metadata = {}
    for key in items.keys() & SAMPLE_MEANING_KEYS:
        if not (items[key].isdecimal() and PICTURE_KEYS[key].is_valid(int(items[key]))):
            raise OSError(f"the .aux.xml sidecar is corrupt: it has {key}={items[key]!r}")
        metadata[key] = int(items[key])
    return metadata


def _get_plane_shape(image: Raster | Volume) -> tuple[int, ...]:
    """Return the (height, width, bands) that GDAL sees."""
    axes = "yxs" if isinstance(image, Raster) else image.axes
    sizes = dict(zip(axes, image.samples.shape, strict=False))
    return tuple(sizes.get(axis, 1) for axis in "yxs")


def find_file(image_path: Path, names: Iterable[str]) -> Path | None:
    """Return the first that exists of these files beside the image. What follows its stem may be in upper case."""
    for name in names:
        for spelling in (name, image_path.stem + name.removeprefix(image_path.stem).upper()):
            if (path := image_path.with_name(spelling)).is_file():
                return path
    return None


def _read_files(image_path: Path, names: dict[str, list[str]]) -> dict[str, bytes]:
    paths = {key: find_file(image_path, candidates) for key, candidates in names.items()}
    return {key: path.read_bytes() for key, path in paths.items() if path}


def _read_position_files(path: Path, metadata: Metadata) -> dict[str, bytes]:
    """Return the files that GDAL would use, by the suffix that each would have beside a TIFF."""
    extension = path.suffix[1:].lower()
    world_suffixes = [f".{extension[:1]}{extension[-1:]}w", f".{extension}w", ".wld"]
    # A satellite product's browse image may have the stem of the RPC files, which are not true of it.
    suffixes = {".RPB": [".rpb"], "_RPC.TXT": ["_rpc.txt"]} if extension in _RPC_EXTENSIONS else {}
    if get_affine_transform(metadata) is None:
        suffixes |= {".tfw": world_suffixes, ".tab": [".tab"]}
    if "geo_keys" not in metadata:
        suffixes[".prj"] = [".prj"]
    files = _read_files(path, {key: [path.stem + suffix for suffix in suffixes[key]] for key in suffixes})
    # Other programs use these two suffixes too.
    if not files.get(".tab", b"").lstrip().lower().startswith(b"!table"):
        files.pop(".tab", None)
    if b"[" not in files.get(".prj", b"") or not (".tfw" in files or get_affine_transform(metadata)):
        files.pop(".prj", None)
    return files


def _resolve_position(metadata: Metadata, files: dict[str, bytes]) -> Metadata:
    resolved = gdal.resolve_sidecars(metadata, files)
    if files.keys() & {".tfw", ".tab"} and not resolved.keys() & {"geo_tiepoints", "geo_transform"}:
        raise OSError("the image's world file or .tab sidecar is corrupt: GDAL finds no position in it")
    if files.keys() & {".RPB", "_RPC.TXT"} and "geo_rpc" not in resolved:
        raise OSError("the image's RPC sidecar is corrupt: GDAL finds no coefficients in it")
    return {key: value for key, value in metadata.items() if key not in GEOTIFF_KEYS} | resolved


def _read_mask(path: Path, image: Raster | Volume) -> Metadata:
    image_shape = _get_plane_shape(image)
    if math.prod(image_shape) != math.prod(image.samples.shape) or "validity_mask" in image.metadata:
        raise UnsupportedImageError(f"the sidecar {path.name} is not supported beside a stack or an internal mask")
    with open(path, "rb") as stream:
        try:
            mask = read_tiff(InputFile(stream))
        except OSError as error:
            raise OSError(f"the sidecar {path.name} cannot be read: {error}") from error
    if not isinstance(mask, Raster):
        raise UnsupportedImageError(f"the sidecar {path.name} has several pages, which is not supported")
    return pack_validity_mask(convert_mask_band(mask.samples, image_shape, f"the sidecar {path.name}"))


def _refuse_erdas_sidecar(image_path: Path) -> None:
    if path := find_file(image_path, [image_path.stem + ".aux", image_path.name + ".aux"]):
        with open(path, "rb") as stream:
            if stream.read(len(_ERDAS_SIGNATURE)) == _ERDAS_SIGNATURE:
                raise UnsupportedImageError(
                    f"the ERDAS sidecar {path.name} is not supported: merge it into a GeoTIFF with gdal_translate"
                )
