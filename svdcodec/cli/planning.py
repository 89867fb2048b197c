"""Which input goes to which output in a run over many files, decided before anything is written."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from svdcodec import image_io
from svdcodec.cli.conversion import Conversion, is_svdi_path
from svdcodec.cli.messages import UsageError, print_message
from svdcodec.cli.streams import STANDARD_STREAM, is_stream
from svdcodec.cli.summary import BatchSummary, FileResult

_APPLE_DOUBLE_PREFIX = "._"
"""macOS keeps a file's attributes in a file of this prefix and the same name."""


class InputFile(NamedTuple):
    path: Path
    relative_path: Path
    """Its position under the output directory."""


class Job(NamedTuple):
    input_path: Path
    output_path: Path
    sample_bytes: int


def find_input_files(
    inputs: Sequence[Path], is_input_file: Callable[[Path], bool], summary: BatchSummary
) -> Iterator[InputFile]:
    """Yield each file of `inputs`, and the accepted files under each directory. The others go into `summary`."""

    def report_skipped(path: Path) -> None:
        if path.is_dir() or (not path.name.startswith(_APPLE_DOUBLE_PREFIX) and is_input_file(path)):
            print_message(f"svdi: {path}: ignored, because it is hidden or links to a directory; name it as an input")
            summary.add_result(FileResult(path, "ignored"))

    for input_path in inputs:
        if not os.path.isdir(input_path):
            yield InputFile(input_path, Path(input_path.name))
            continue
        prefix = Path(os.path.abspath(input_path)).name if len(inputs) > 1 else ""
        for path in image_io.walk_files(input_path, summary.add_failure, report_skipped):
            if not is_stream(path) and is_input_file(path):
                yield InputFile(path, prefix / path.relative_to(input_path))
            elif not is_svdi_path(path) and not image_io.is_sidecar_file(path):
                summary.add_result(FileResult(path, "ignored"))


def plan_jobs(conversion: Conversion, summary: BatchSummary) -> list[Job]:
    """Return one job for each output. An input that cannot be converted goes into `summary`."""
    arguments = conversion.arguments
    output_directory = Path(arguments.output) if arguments.output else None
    if STANDARD_STREAM in (*arguments.inputs, output_directory):
        raise UsageError("- stands for one file: it cannot go with a directory or with several inputs")
    if output_directory and output_directory.exists() and not output_directory.is_dir():
        raise UsageError(f"{output_directory} is not a directory, which -o must be for a directory or several inputs")
    input_files = dict(find_input_files(arguments.inputs, conversion.is_input_file, summary))
    input_keys = set(map(_get_path_key, input_files))
    jobs_by_output: dict[str, dict[str, Job]] = defaultdict(dict)
    for path, relative_path in input_files.items():
        directory = output_directory / relative_path.parent if output_directory else path.parent
        try:
            output_path = directory / conversion.choose_output_name(path.name, path)
            job = Job(path, output_path, conversion.estimate_sample_bytes(path))
        except Exception as error:
            summary.add_failure(error, path)
            continue
        if _get_path_key(output_path) in input_keys:
            raise UsageError(f"{output_path} is both an input and an output: choose another directory with -o")
        jobs_by_output[_get_path_key(output_path)].setdefault(_get_path_key(path), job)
    return [
        job for jobs in jobs_by_output.values() for job in _resolve_collision([*jobs.values()], conversion, summary)
    ]


def _get_path_key(path: Path) -> str:
    return os.path.normcase(os.path.realpath(path))


def _resolve_collision(jobs: list[Job], conversion: Conversion, summary: BatchSummary) -> list[Job]:
    """Return at most one of the jobs that share an output. An unreadable input, such as a camera raw, drops out."""
    if len(jobs) == 1:
        return jobs
    readable_jobs = []
    for job in jobs:
        try:
            conversion.check_readable(job.input_path)
        except Exception as error:
            summary.add_failure(error, job.input_path)
            continue
        readable_jobs.append(job)
        if len(readable_jobs) > 1:
            other_path = readable_jobs[0].input_path
            has_remedy = conversion.command_name == "encode" and other_path.name != job.input_path.name
            raise UsageError(
                f"{other_path} and {job.input_path} would both become {job.output_path}; nothing was written"
                + ("; --keep-suffix gives them different names" if has_remedy else "")
            )
    return readable_jobs
