"""One function for each command; its docstring is the command's help. Each returns the exit status."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from svdcodec.api.info import info
from svdcodec.api.truncate import truncate
from svdcodec.base.text import format_error
from svdcodec.cli import streams
from svdcodec.cli.messages import UsageError
lazy from svdcodec import report
lazy from svdcodec.bench import command as bench_command
lazy from svdcodec.bench.config import BenchmarkConfig
lazy from svdcodec.cli.batch import convert_files
lazy from svdcodec.cli.checksums import verify_files
lazy from svdcodec.cli.decoding import Decoding
lazy from svdcodec.cli.describe import format_info_json, format_info_text
lazy from svdcodec.cli.encoding import Encoding
lazy from svdcodec.cli.kernel_cache import fill_kernel_cache


@contextmanager
def _name_input(path: Path) -> Iterator[None]:
    """Put `path` in the message of an error that the input causes."""
    try:
        yield
    except UsageError:
        raise
    except (OSError, ValueError) as error:
        raise OSError(format_error(error, path)) from error


def run_encode(arguments: Namespace) -> int:
    """compress images to .svdi"""
    return convert_files(Encoding(arguments))


def run_decode(arguments: Namespace) -> int:
    """convert .svdi files to JPEG, PNG, TIFF or another format"""
    return convert_files(Decoding(arguments))


def run_info(arguments: Namespace) -> int:
    """describe an .svdi file, without decoding it"""
    format_info = format_info_json if arguments.json else format_info_text
    with _name_input(arguments.input):
        file_info = info(streams.read_input(arguments.input))
    print(format_info(file_info))
    return 0


def run_verify(arguments: Namespace) -> int:
    """check every checksum of .svdi files"""
    return verify_files(arguments)


def run_truncate(arguments: Namespace) -> int:
    """reduce an .svdi file to a size, without encoding again"""
    streams.check_output(arguments.input, arguments.output, arguments.force)
    source = streams.read_input(arguments.input)
    with _name_input(arguments.input):
        data = truncate(source, arguments.size, max_pixels=arguments.max_pixels)
    with streams.open_output(arguments.output, streams.stat_source(source)) as file:
        file.write(data)
    return 0


def run_inspect(arguments: Namespace) -> int:
    """show an image's SVD in an HTML page"""
    streams.check_output(arguments.input, arguments.output, arguments.force, is_binary=False)
    with _name_input(arguments.input):
        page = report.write_report(streams.read_input(arguments.input), arguments.frame, axes=arguments.axes)
    with streams.open_output(arguments.output) as file:
        file.write(page.encode())
    return 0


def run_bench(arguments: Namespace) -> int:
    """compare size and speed with other codecs, on your images"""
    config = replace(bench_command.QUICK_CONFIG if arguments.quick else BenchmarkConfig(), axes=arguments.axes)
    return bench_command.run_bench(arguments.inputs, arguments.output, config, arguments.force)


def run_compile(arguments: Namespace) -> int:
    """fill the kernel cache, so that no later run compiles"""
    fill_kernel_cache(arguments.threads)
    return 0
