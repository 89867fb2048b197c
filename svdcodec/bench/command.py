"""`svdi bench`: measure each image, then print and save the results."""

import errno
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from svdcodec.base.text import escape_control_characters, format_error
from svdcodec.bench.arrays import ArrayBenchmark
from svdcodec.bench.comparison import draw_comparison
from svdcodec.bench.config import TESTS, BenchmarkConfig, has_bench_extra
from svdcodec.bench.exact import measure_animation, measure_exact_picture
from svdcodec.bench.images import BenchmarkImage, find_images, load_image
from svdcodec.bench.lossy import LossyBenchmark, describe_default_quality, measure_lossy_graphic
from svdcodec.bench.records import serialize_records
from svdcodec.bench.results import CODEC_ERRORS, MAX_PLOTTED_IMAGE_COUNT, ImageResult
from svdcodec.bench.reversible import measure_reversible_jpeg
from svdcodec.bench.tables import LEGEND, iter_tables, list_notes
from svdcodec.sample import PHOTO
lazy from svdcodec.bench.page import render_page_files

QUICK_CONFIG = BenchmarkConfig(tests=set(TESTS) - {"ssimulacra2"}, repeat_count=1, crop_size=384)
_OUTPUT_NAMES = (
    "results.csv",
    "curves.csv",
    "results.json",
    "index.html",
    "curves.svg",
    "speed.svg",
    "comparison.webp",
)
_MISSING_EXTRA_MESSAGE = (
    'The "bench" extra adds JPEG XL, JPEG 2000, SPERR, SZ3, zfp, LERC, pcodec, SSIM, SSIMULACRA 2 and a page:\n'
    'run pip install ".[bench]" in a clone of svdcodec.'
)


def run_bench(inputs: list[Path], output_directory: Path | None, config: BenchmarkConfig, force: bool = False) -> int:
    """Compare codecs on files and directories, or on the sample photo. Return the exit status."""
    if not has_bench_extra():
        config = replace(config, tests=set(config.tests) - {"ssim", "ssimulacra2"})
    try:
        paths = _prepare_paths(inputs or [PHOTO], output_directory, force)
        comparison_count = MAX_PLOTTED_IMAGE_COUNT if output_directory and has_bench_extra() else 0
        results = _measure_files(paths, config, comparison_count)
        if results:
            print("", LEGEND, *(f"\n{table}" for table in iter_tables(results)), "", *list_notes(results), sep="\n")
        if results and output_directory:
            _save_results(results, output_directory)
    except OSError as error:
        _print_error(error, output_directory)
        return 1
    if not has_bench_extra():
        print(_MISSING_EXTRA_MESSAGE)
    return int(len(results) < len(paths))


def _prepare_paths(inputs: list[Path], output_directory: Path | None, force: bool) -> list[Path]:
    """Return the images to measure, after checking and creating the output directory."""
    output_paths = [output_directory / name for name in _OUTPUT_NAMES] if output_directory else []
    for path in output_paths:
        if path.exists() and not force:
            raise FileExistsError(errno.EEXIST, "the file exists; --force replaces it", path)
    excluded_paths = {path.resolve() for path in output_paths}  # an earlier run's picture may be among the inputs
    paths = [path for path in find_images(inputs) if path.resolve() not in excluded_paths]
    if not paths:
        raise FileNotFoundError(errno.ENOENT, "there are no images in it", inputs[0])
    if output_directory:
        output_directory.mkdir(parents=True, exist_ok=True)
    return paths


def _print_error(error: Exception, path: Path | None) -> None:
    print(f"svdi: {format_error(error, path)}", file=sys.stderr)


def _measure_files(paths: Sequence[Path], config: BenchmarkConfig, comparison_count: int) -> list[ImageResult]:
    results: list[ImageResult] = []
    for number, path in enumerate(paths, 1):
        try:
            image = load_image(path, config)
            if any(result.name == image.name for result in results):
                image = replace(image, name=escape_control_characters(path))
            shape = image.samples.shape if image.kind == "volumes" else image.samples.shape[1::-1]
            position = f" ({number} of {len(paths)})" if len(paths) > 1 else ""
            print(f"{image.name}, {'x'.join(map(str, shape))}{position}", flush=True)
            if image.kind == "photos" and not results:
                print(describe_default_quality(image, config), flush=True)
            results.append(measure_image(image, config, draws_comparison=len(results) < comparison_count))
        except CODEC_ERRORS as error:
            _print_error(error, path)
    return results


def measure_image(image: BenchmarkImage, config: BenchmarkConfig, draws_comparison: bool = False) -> ImageResult:
    result = ImageResult(image.name, image.kind, image.pixel_count)
    match image.kind:
        case "measurements" | "volumes":
            ArrayBenchmark(image, config, result).measure()
        case "animations":
            measure_animation(image, config, result)
        case "graphics":
            measure_exact_picture(image, config, result)
            measure_lossy_graphic(image, config, result)
        case "photos":
            benchmark = LossyBenchmark(image, config, result)
            benchmark.measure()
            if draws_comparison:
                result.comparison = draw_comparison(benchmark)
            if "lossless" in config.tests:
                measure_exact_picture(image, config, result)
    if image.kind in ("photos", "graphics") and "jpeg" in config.tests:
        measure_reversible_jpeg(image, config, result)
    return result


def _save_results(results: Sequence[ImageResult], output_directory: Path) -> None:
    files = serialize_records(results)
    if has_bench_extra():
        files |= render_page_files(results)
    for name, data in files.items():
        (output_directory / name).write_bytes(data)
    print(escape_control_characters(f"Wrote {', '.join(files)} to {output_directory}"))
