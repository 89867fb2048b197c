"""Finding the image files in a directory tree."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from svdcodec.format.metadata_keys.rasters import SIDECAR_SUFFIXES
from svdcodec.image_io.registry import SIGNATURE_SIZE, find_format_by_content, find_format_by_suffix, get_suffix

# Image formats without a reader. They count as images so that a batch names them instead of skipping them.
UNSUPPORTED_SUFFIXES = frozenset(
    {
        *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".erf", ".iiq", ".kdc", ".mrw", ".nef", ".nrw", ".orf", ".pef"),
        *(".raf", ".rw2", ".rwl", ".sr2", ".srw", ".x3f", ".bpg", ".czi", ".dpx", ".emf", ".eps", ".hdr", ".jls"),
        *(".jxr", ".lif", ".mrc", ".nd2", ".nrrd", ".psb", ".svg", ".wdp", ".wmf", ".xcf"),
    }
)


def walk_files(
    directory: Path,
    on_error: Callable[[OSError], object] | None = None,
    on_skip: Callable[[Path], object] = lambda path: None,
) -> Iterator[Path]:
    """Yield every file under `directory` in sorted order. Hidden entries and links to directories go to `on_skip`.

    An unreadable directory raises OSError, or is passed to `on_error`.
    """

    def raise_error(error: OSError) -> None:
        raise error

    for parent, directory_names, file_names in os.walk(directory, onerror=on_error or raise_error):
        skipped_names = {name for name in (*directory_names, *file_names) if name.startswith(".")}
        skipped_names.update(name for name in directory_names if Path(parent, name).is_symlink())
        for name in sorted(skipped_names):
            on_skip(Path(parent, name))
        directory_names[:] = sorted(set(directory_names) - skipped_names)
        yield from (Path(parent, name) for name in sorted(file_names) if name not in skipped_names)


def is_image_file(path: Path) -> bool:
    """Return whether `read_image` is the judge of this file: it has an image's suffix or signature."""
    suffix = get_suffix(path)
    image_format = find_format_by_suffix(suffix)
    if (image_format and image_format.is_readable) or suffix in UNSUPPORTED_SUFFIXES:
        return True
    if is_sidecar_file(path) or not path.is_file():
        return False
    try:
        with open(path, "rb") as file:
            return find_format_by_content(file.read(SIGNATURE_SIZE)) is not None
    except OSError:
        return False


def is_sidecar_file(path: Path) -> bool:
    """Return whether the file belongs to a raster beside it, as GDAL's masks, overviews and world files do."""
    world_suffixes = (
        ".tfw",
        ".tifw",
        ".tiffw",
        ".wld",
        ".j2w",
        ".jp2w",
        ".pgw",
        ".pngw",
        ".jgw",
        ".jpgw",
        ".bpw",
        ".gfw",
    )
    return path.name.lower().endswith((*SIDECAR_SUFFIXES, *world_suffixes, ".msk", ".ovr", ".prj", ".rpb", "_rpc.txt"))
