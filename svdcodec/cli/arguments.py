"""The commands and their options."""

import argparse
import re
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, NoReturn
lazy from importlib import metadata

lazy from PIL import ImageColor

from svdcodec.base.options import DEFAULT_EFFORT, DEFAULT_QUALITY
from svdcodec.cli import commands
from svdcodec.cli.messages import UsageError
from svdcodec.format.header import MAX_PIXELS


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


class _VersionAction(argparse.Action):
    """Looks the version up only when it is asked for, which argparse's own action cannot do."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print(f"svdi {metadata.version('svdcodec')}")
        parser.exit()


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(?P<number>\d+\.?\d*|\.\d+) ?(?:(?P<prefix>[kmg])(?P<binary>i?))?b?", text.lower())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 20000, 50kB, 1.5MB or 64KiB")
    exponent = " kmg".index(match["prefix"] or " ")
    return int(Fraction(match["number"]) * (1024 if match["binary"] else 1000) ** exponent)


def _parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not an integer of 1 or more")
    return int(text)


def _parse_list[T: (int, float)](text: str, item_type: type[T]) -> list[T]:
    try:
        return [item_type(item) for item in text.split(",")]
    except ValueError:
        noun = "an integer" if item_type is int else "a number"
        raise argparse.ArgumentTypeError(f"{text!r} is not {noun}, or several with commas between them") from None


def _parse_bounds(text: str) -> float | list[float]:
    values = _parse_list(text, float)
    return values if len(values) > 1 else values[0]


def _parse_integers(text: str) -> list[int]:
    return _parse_list(text, int)


def _parse_region(text: str) -> list[int]:
    edges = _parse_integers(text)
    if len(edges) != 4:
        raise argparse.ArgumentTypeError(f"{text!r} is not LEFT,TOP,RIGHT,BOTTOM")
    return edges


def _parse_quality(text: str) -> int:
    if not text.isdecimal() or int(text) > 100:
        raise argparse.ArgumentTypeError(f"{text!r} is not an integer from 0 to 100")
    return int(text)


def _parse_colour(text: str) -> str:
    try:
        ImageColor.getrgb(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a colour such as white or #f0f0f0") from None
    return text


def _parse_suffix(text: str) -> str:
    return "." + text.lower().removeprefix(".")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """The result's `run_command` takes the result, and returns the exit status."""
    parser = _Parser(
        prog="svdi",
        description="Compress images with the singular value decomposition.",
        epilog="- is standard input or output. Exit status: 0 on success, 1 on failure, 2 on a usage error.",
    )
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="show the version and exit")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, run_command, add_arguments in (
        ("encode", commands.run_encode, _add_encode_arguments),
        ("decode", commands.run_decode, _add_decode_arguments),
        ("info", commands.run_info, _add_info_arguments),
        ("verify", commands.run_verify, _add_batch_arguments),
        ("truncate", commands.run_truncate, _add_truncate_arguments),
        ("inspect", commands.run_inspect, _add_inspect_arguments),
        ("bench", commands.run_bench, _add_bench_arguments),
        ("compile", commands.run_compile, _add_threads_argument),
    ):
        subparser = subparsers.add_parser(name, help=run_command.__doc__, description=run_command.__doc__)
        subparser.set_defaults(run_command=run_command)
        add_arguments(subparser)
    # argparse takes -inf for an option. After a space it is a value, and float() ignores the space.
    return parser.parse_args([f" {word}" if word.lower() in ("-inf", "-infinity") else word for word in argv])


def _add_output_arguments(parser: _Parser, output_type: type = Path, **output_options: Any) -> None:
    parser.add_argument("-o", "--output", type=output_type, **output_options)
    parser.add_argument("-f", "--force", action="store_true", help="replace existing files")


def _add_frame_argument(parser: _Parser) -> None:
    parser.add_argument("--frame", type=int, metavar="N", help="only this frame, page or plane, from 0")


def _add_axes_argument(parser: _Parser) -> None:
    parser.add_argument("--axes", help="a letter for each dimension of a .npy file, such as zyx or tyxc")


def _add_threads_argument(parser: _Parser) -> None:
    parser.add_argument("--threads", type=_parse_positive_integer, metavar="N", help="default: all cores")


def _add_max_pixels_argument(parser: _Parser) -> None:
    parser.add_argument(
        "--max-pixels", type=_parse_positive_integer, default=MAX_PIXELS, metavar="N", help="default: %(default)s"
    )


def _add_batch_arguments(parser: _Parser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="files, directories, or -")
    parser.add_argument("--json", action="store_true", help="print each file's result as JSON")
    _add_threads_argument(parser)


def _add_conversion_arguments(parser: _Parser) -> None:
    _add_batch_arguments(parser)
    # A str, because a trailing slash marks a directory.
    _add_output_arguments(parser, output_type=str, metavar="FILE_OR_DIRECTORY", help="default: beside each input")
    parser.add_argument("--strip", action="store_true", help="drop metadata that the picture does not need")
    _add_frame_argument(parser)


def _add_encode_arguments(parser: _Parser) -> None:
    _add_conversion_arguments(parser)
    add_target = parser.add_argument_group(
        "targets",
        f"Give at most one. With none, a JPEG file is reversible, another colour photo gets quality {DEFAULT_QUALITY}, "
        "and all else is exact.",
    ).add_argument
    add_target("--quality", type=float, metavar="0..100", help="looks like a JPEG at the same number")
    add_target("--psnr", type=float, metavar="DB", help="the minimum PSNR")
    add_target("--rmse", type=_parse_bounds, metavar="E[,E...]", help="the maximum RMS error, overall or in each band")
    add_target("--size", type=parse_size, help="the maximum size, such as 50kB")
    add_target("--max-error", type=_parse_bounds, metavar="E[,E...]", help="the maximum error, overall or in each band")
    add_target("--lossless", action="store_true", help="keep every bit, and every byte of a JPEG file")
    add_target("--rank", type=int, metavar="K", help="keep each channel's top K singular triplets")
    add_target("--energy", type=float, metavar="0..1", help="keep this fraction of each channel's variance")
    add = parser.add_argument
    add("--verify", action="store_true", help="decode each output, and check the target against the source")
    add("--layout", choices=("patches", "plane"), help="the smallest files, or the textbook SVD")
    add("--tune", choices=("perceptual", "psnr"), help="what --quality and --size optimize")
    add("--effort", type=int, default=DEFAULT_EFFORT, metavar="0..9", help="default: %(default)s")
    add("--nodata", type=float, metavar="VALUE", help="the value that marks missing samples")
    add("--channel-axis", type=int, default=-1, metavar="AXIS", help="the axis of a 3-D .npy file's bands")
    _add_axes_argument(parser)
    add("--chunks", type=_parse_integers, metavar="N,N[,N...]", help="the shape of a stack's chunks")
    add("--keep-suffix", action="store_true", help="name the output a.jpg.svdi instead of a.svdi")


def _add_decode_arguments(parser: _Parser) -> None:
    _add_conversion_arguments(parser)
    add = parser.add_argument
    add("--format", type=_parse_suffix, help="such as png or tif; default: the output's suffix, or one that holds all")
    add("--region", type=_parse_region, metavar="LEFT,TOP,RIGHT,BOTTOM", help="only these pixels")
    add("--reduce", type=int, choices=(1, 2, 4, 8), default=1, help="a picture that many times smaller")
    add("--rank", type=_parse_positive_integer, metavar="K", help="only the top K triplets of every matrix")
    add("--bands", type=_parse_integers, metavar="B[,B...]", help="only these bands, from 0, in this order")
    add("--partial", action="store_true", help="accept a truncated file")
    _add_max_pixels_argument(parser)
    add_web_option = parser.add_argument_group("web images").add_argument
    add_web_option("--quality", type=_parse_quality, metavar="0..100", help="of JPEG, WebP, AVIF or JPEG XL output")
    add_web_option("--width", type=_parse_positive_integer, metavar="PIXELS", help="scale wider pictures down to this")
    add_web_option("--background", type=_parse_colour, metavar="COLOUR", help="flatten transparency onto this colour")


def _add_info_arguments(parser: _Parser) -> None:
    parser.add_argument("input", type=Path, metavar="FILE")
    parser.add_argument("--json", action="store_true", help="print JSON")


def _add_truncate_arguments(parser: _Parser) -> None:
    parser.add_argument("input", type=Path, metavar="FILE")
    parser.add_argument("--size", type=parse_size, required=True, help="the maximum size, such as 20kB")
    _add_max_pixels_argument(parser)
    _add_output_arguments(parser, required=True, metavar="FILE")


def _add_inspect_arguments(parser: _Parser) -> None:
    parser.add_argument("input", type=Path, metavar="IMAGE_OR_FILE")
    _add_output_arguments(parser, required=True, metavar="REPORT.html")
    _add_frame_argument(parser)
    _add_axes_argument(parser)


def _add_bench_arguments(parser: _Parser) -> None:
    parser.add_argument("inputs", nargs="*", type=Path, metavar="IMAGE_OR_DIRECTORY", help="default: a sample photo")
    _add_output_arguments(parser, metavar="DIRECTORY", help="where to write the report; default: only print")
    parser.add_argument("--quick", action="store_true", help="measure central crops, and skip SSIMULACRA 2")
    _add_axes_argument(parser)
