"""Input and output: files, devices, pipes and `-`."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from svdcodec.cli.interrupts import exit_lock, register_cleanup
from svdcodec.cli.messages import UsageError

STANDARD_STREAM = Path("-")
_PERMISSION_BITS = 0o777
_WRITE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

type Source = Path | bytes


def read_input(path: Path) -> Source:
    """Return the path of a regular file, or the bytes of anything else, in which readers could not seek."""
    if path != STANDARD_STREAM:
        return path if path.is_file() else path.read_bytes()
    if sys.stdin.isatty():
        raise UsageError("standard input is a terminal: pipe a file in, or name one")
    return sys.stdin.buffer.read()


def read_source_bytes(source: Source) -> bytes:
    return source if isinstance(source, bytes) else source.read_bytes()


def has_signature(source: Source, signature: bytes) -> bool:
    if isinstance(source, bytes):
        return source.startswith(signature)
    with open(source, "rb") as file:
        return file.read(len(signature)) == signature


def get_source_size(source: Source) -> int:
    return len(source) if isinstance(source, bytes) else source.stat().st_size


def stat_source(source: Source) -> os.stat_result | None:
    return None if isinstance(source, bytes) else source.stat()


def is_regular_file(path: Path) -> bool:
    return path != STANDARD_STREAM and os.path.isfile(path)


def is_stream(path: Path) -> bool:
    """Return whether `path` is `-`, a device or a pipe, which a rename would replace instead of write to."""
    return path == STANDARD_STREAM or (os.path.exists(path) and not os.path.isfile(path))


def check_output(input_path: Path, output_path: Path, force: bool, is_binary: bool = True) -> None:
    """Refuse an output before any work is done."""
    if output_path == STANDARD_STREAM and is_binary and sys.stdout.isatty():
        raise UsageError("standard output is a terminal: redirect it, or name a file with -o")
    if not is_regular_file(output_path):
        return
    if is_regular_file(input_path) and output_path.samefile(input_path):
        raise UsageError(f"{output_path} is both the input and the output: choose another name with -o")
    if not force:
        raise FileExistsError(errno.EEXIST, "the file exists; --force replaces it", output_path)


@contextmanager
def open_output(path: Path, source_stat: os.stat_result | None = None) -> Iterator[BinaryIO]:
    """Yield an empty, seekable, readable file whose content goes to `path` if the block raises nothing.

    A regular file gets the permissions, owner and times of `source_stat`, as with gzip.
    """
    if not is_stream(path):
        with _replace_atomically(path, source_stat) as file:
            yield file
        return
    buffer = io.BytesIO()
    yield buffer
    with _blame_path("standard output" if path == STANDARD_STREAM else path):
        if path == STANDARD_STREAM:
            sys.stdout.buffer.write(buffer.getbuffer())
            sys.stdout.buffer.flush()
        else:
            path.write_bytes(buffer.getbuffer())


@contextmanager
def _blame_path(path: Path | str, errnos: tuple[int, ...] | None = None) -> Iterator[None]:
    """Name `path` in an OSError that has one of `errnos`, or in any."""
    try:
        yield
    except OSError as error:
        if errnos is None or error.errno in errnos:
            error.filename = path
        raise


@contextmanager
def _replace_atomically(path: Path, source_stat: os.stat_result | None) -> Iterator[BinaryIO]:
    """`path` holds the old file or all of the new one, whatever happens."""
    final_path = path.resolve()
    # Missing directories are created last, so that a failure leaves none behind.
    directory = next(parent for parent in final_path.parents if os.path.exists(parent))
    temporary_path = directory / f".svdi-{os.urandom(8).hex()}.part"
    remove_temporary = partial(_remove_quietly, temporary_path)
    old_stat = final_path.stat() if os.path.exists(final_path) else None
    creation_mode = 0o600 if source_stat or old_stat else 0o666
    with register_cleanup(remove_temporary), _blame_path(path, _WRITE_ERRNOS):
        try:
            with exit_lock, _blame_path(path):
                file = open(temporary_path, "xb+", opener=partial(os.open, mode=creation_mode))  # noqa: SIM115
            with file:
                yield file
                if old_stat:
                    sync_file(file)
            with _blame_path(path):
                _copy_attributes(temporary_path, source_stat, old_stat)
                with exit_lock:
                    final_path.parent.mkdir(parents=True, exist_ok=True)
                    temporary_path.replace(final_path)
        finally:
            remove_temporary()


def _remove_quietly(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def sync_file(file: BinaryIO) -> None:
    """Write a file that `open_output` gave through to the disk."""
    if not isinstance(file, io.BytesIO):
        file.flush()
        os.fsync(file.fileno())


def _copy_attributes(path: Path, source_stat: os.stat_result | None, old_stat: os.stat_result | None) -> None:
    """Grant only the permissions that both the source and the replaced file grant."""
    stats = [stat for stat in (source_stat, old_stat) if stat]
    if not stats:
        return
    mode = _PERMISSION_BITS & stats[0].st_mode & stats[-1].st_mode
    # Some file systems have no times, modes or owners, and only root may give a file away.
    if source_stat:
        with suppress(OSError):
            os.utime(path, ns=(source_stat.st_atime_ns, source_stat.st_mtime_ns))
    if os.name == "posix":
        for user_id, group_id in ((-1, stats[0].st_gid), (stats[0].st_uid, -1)):
            with suppress(OSError):
                os.chown(path, user_id, group_id)
    with suppress(OSError):
        path.chmod(mode)
