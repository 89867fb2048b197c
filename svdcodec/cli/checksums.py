"""`svdi verify`."""

from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from svdcodec.api.info import info
from svdcodec.base.threads import resolve_thread_count
from svdcodec.cli import streams
from svdcodec.cli.conversion import get_fidelity, is_svdi_path
from svdcodec.cli.planning import find_input_files
from svdcodec.cli.progress import show_progress
from svdcodec.cli.summary import BatchSummary, FileResult
from svdcodec.format.container import open_svdi


def verify_files(arguments: Namespace) -> int:
    """Check that each file is complete and has the right checksums. Return the exit status."""
    summary = BatchSummary("verify", arguments.json)
    paths = list(dict(find_input_files(arguments.inputs, is_svdi_path, summary)))
    if not paths and not summary.get_exit_status():
        raise FileNotFoundError("found no .svdi files to verify")
    thread_count = resolve_thread_count(arguments.threads)
    with summary.print_on_exit(), show_progress(len(paths)) as progress, ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(lambda path: summary.record_job(partial(_verify_file, path), progress, path), paths))
    return summary.get_exit_status()


def _verify_file(path: Path) -> FileResult:
    source = streams.read_input(path)
    with open_svdi(source) as file:
        file.check_complete()
        file.verify()
    return FileResult(path, get_fidelity(info(source)), input_size=streams.get_source_size(source))
