"""What `svdi encode` and `svdi decode` each implement, for `batch.py` to run."""

from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, Protocol

from svdcodec.api.info import Info
from svdcodec.cli.streams import Source

SVDI_SUFFIX = ".svdi"

type Fidelity = Literal["lossy", "exact", "reversible"]


class OutputMismatchError(ValueError):
    """An output is not what its source and the options call for. The message says how."""


class ConversionResult(NamedTuple):
    fidelity: Fidelity
    """Of the .svdi file."""
    dropped_keys: tuple[str, ...] = ()
    """The metadata that the output format cannot hold."""
    sidecars: Mapping[str, bytes] | None = None
    """Files that belong beside the output, by the text to append to its name. None if the format never has any."""


class Conversion(Protocol):
    arguments: Namespace
    command_name: Literal["encode", "decode"]

    def is_input_file(self, path: Path) -> bool:
        """Return whether a file that was found in a directory is to be converted."""

    def check_readable(self, path: Path) -> None:
        """Raise the error that reading the file gives, if any."""

    def estimate_sample_bytes(self, path: Path) -> int: ...

    def choose_output_name(self, input_name: str, source: Source) -> str: ...

    def convert(self, source: Source, output_path: Path, file: BinaryIO, thread_count: int) -> ConversionResult:
        """Write to `file` what belongs at `output_path`."""

    def check_existing_output(self, input_path: Path, output_path: Path, thread_count: int) -> None:
        """Raise OutputMismatchError unless `output_path` can stand for this conversion of `input_path`."""


def get_fidelity(file_info: Info) -> Fidelity:
    if file_info.reversible:
        return "reversible"
    return "exact" if file_info.exact else "lossy"


def is_svdi_path(path: Path) -> bool:
    return path.suffix.lower() == SVDI_SUFFIX
