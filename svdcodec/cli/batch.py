"""Running a conversion over one file or many."""

import errno
import gc
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from svdcodec.base.threads import progress_callback, resolve_thread_count
from svdcodec.cli import streams
from svdcodec.cli.completion import is_marked_completed, mark_completed
from svdcodec.cli.conversion import Conversion, OutputMismatchError
from svdcodec.cli.messages import UsageError
from svdcodec.cli.planning import Job, plan_jobs
from svdcodec.cli.progress import show_progress
from svdcodec.cli.summary import BatchSummary, FileResult
lazy from svdcodec.image_io.sidecars import has_essential_sidecars

LARGE_IMAGE_BYTES = 1 << 27
"""Images with more bytes of samples are converted one at a time, with all threads, which bounds the memory."""
_GDAL_SIDECAR_SUFFIXES = (".aux.xml", ".msk", ".ovr")
_STARTUP_GC_THRESHOLD = 500_000


def convert_files(conversion: Conversion) -> int:
    """Return the exit status."""
    arguments = conversion.arguments
    summary = BatchSummary(conversion.command_name, arguments.json)
    thread_count = resolve_thread_count(arguments.threads)
    if len(arguments.inputs) > 1 or os.path.isdir(arguments.inputs[0]):
        _convert_batch(conversion, summary, thread_count)
    else:
        _convert_single_file(conversion, summary, thread_count)
    return summary.get_exit_status()


def _convert_single_file(conversion: Conversion, summary: BatchSummary, thread_count: int) -> None:
    (input_path,) = conversion.arguments.inputs
    try:
        source = streams.read_input(input_path)
        output_path = _choose_output_path(conversion, input_path, source)
        streams.check_output(input_path, output_path, conversion.arguments.force)
        with _defer_garbage_collection(), show_progress(1) as progress:
            progress_callback.set(progress.update_tiles)
            result = _convert_source(conversion, input_path, source, output_path, thread_count)
    except UsageError:
        raise
    except Exception as error:
        summary.add_failure(error, input_path)
        summary.print_json()
    else:
        summary.add_result(result)
        summary.print_summary()


def _choose_output_path(conversion: Conversion, input_path: Path, source: streams.Source) -> Path:
    output = conversion.arguments.output
    if output and not (output.endswith(("/", os.sep)) or os.path.isdir(output)):
        output_path = Path(output)
    elif input_path != streams.STANDARD_STREAM:
        output_path = Path(output or input_path.parent, conversion.choose_output_name(input_path.name, source))
    elif output:
        raise UsageError("standard input has no name to use in a directory: give -o a file")
    else:
        output_path = streams.STANDARD_STREAM
    if output_path == streams.STANDARD_STREAM and conversion.arguments.json:
        raise UsageError("--json and the image cannot both go to standard output: name a file with -o")
    return output_path


def _convert_batch(conversion: Conversion, summary: BatchSummary, thread_count: int) -> None:
    jobs = plan_jobs(conversion, summary)
    if not jobs and not summary.get_exit_status():
        noun = "images" if conversion.command_name == "encode" else ".svdi files"
        raise FileNotFoundError(f"found no {noun} to convert")
    # Checking an existing output can take as long as writing it, so a resumed run does the missing ones first.
    jobs.sort(key=lambda job: job.output_path.exists())
    existing_outputs = {job.output_path for job in jobs if streams.is_regular_file(job.output_path)}
    small_jobs = [job for job in jobs if job.sample_bytes <= LARGE_IMAGE_BYTES]
    large_jobs = [job for job in jobs if job.sample_bytes > LARGE_IMAGE_BYTES]

    def run_job(job: Job, thread_count: int) -> None:
        progress_callback.set(progress.update_tiles)
        process = partial(_process_job, conversion, job, job.output_path in existing_outputs, thread_count)
        summary.record_job(process, progress, job.input_path, job.output_path)

    with summary.print_on_exit(), show_progress(len(jobs)) as progress:
        # Concurrent jobs share the codec's thread pool, so a few jobs can each ask for all of it.
        threads_per_job = thread_count if len(small_jobs) < thread_count else 1
        with ThreadPoolExecutor(thread_count) as pool:
            list(pool.map(partial(run_job, thread_count=threads_per_job), small_jobs))
        for job in large_jobs:
            run_job(job, thread_count)


def _process_job(conversion: Conversion, job: Job, output_existed: bool, thread_count: int) -> FileResult:
    arguments = conversion.arguments
    input_stat = job.input_path.stat()
    if arguments.force or not output_existed:
        # Checked again, because names that differ only in case are one file on some file systems.
        streams.check_output(job.input_path, job.output_path, arguments.force)
        source = streams.read_input(job.input_path)
        result = _convert_source(conversion, job.input_path, source, job.output_path, thread_count)
    else:
        # The mark does not cover an input's sidecars.
        ignores_mark = getattr(arguments, "verify", False) or has_essential_sidecars(job.input_path)
        if ignores_mark or not is_marked_completed(arguments, input_stat, job.output_path):
            _check_existing_output(conversion, job, thread_count)
        result = FileResult(job.input_path, "skipped", job.output_path)
    mark_completed(arguments, input_stat, job.output_path)
    return result


def _check_existing_output(conversion: Conversion, job: Job, thread_count: int) -> None:
    try:
        conversion.check_existing_output(job.input_path, job.output_path, thread_count)
    except OutputMismatchError as error:
        message = f"the file exists, but does not match {job.input_path} and the target: {error}; --force replaces it"
        raise FileExistsError(errno.EEXIST, message, job.output_path) from None


def _convert_source(
    conversion: Conversion, input_path: Path, source: streams.Source, output_path: Path, thread_count: int
) -> FileResult:
    source_stat = streams.stat_source(source)
    replaces_file = streams.is_regular_file(output_path)
    with streams.open_output(output_path, source_stat) as file:
        result = conversion.convert(source, output_path, file, thread_count)
        output_size = file.seek(0, os.SEEK_END)
        # Sidecars come first, so that an output that exists is complete.
        _write_sidecars(output_path, result.sidecars or {}, source_stat)
    if replaces_file and result.sidecars is not None:
        for suffix in set(_GDAL_SIDECAR_SUFFIXES).difference(result.sidecars):
            Path(f"{output_path}{suffix}").unlink(missing_ok=True)  # GDAL would prefer it to the new file's tags
    input_size = streams.get_source_size(source)
    return FileResult(input_path, result.fidelity, output_path, input_size, output_size, result.dropped_keys)


def _write_sidecars(output_path: Path, sidecars: Mapping[str, bytes], source_stat: os.stat_result | None) -> None:
    for suffix, data in sidecars.items():
        if streams.is_stream(output_path):
            raise ValueError(f"this image needs a {suffix} file beside its output: name a file with -o")
        with streams.open_output(Path(f"{output_path}{suffix}"), source_stat) as file:
            file.write(data)


@contextmanager
def _defer_garbage_collection() -> Iterator[None]:
    """Importing numba creates many long-lived objects, and scanning them for cycles slows a short run."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_STARTUP_GC_THRESHOLD)
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(*thresholds)
