"""Size and speed beside other codecs, on any images: `svdi bench` with more options."""

import argparse
import sys
from pathlib import Path

from svdcodec.base.options import DEFAULT_EFFORT
from svdcodec.bench.command import run_bench
from svdcodec.bench.config import PEERS, TESTS, BenchmarkConfig


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("inputs", nargs="*", type=Path, help="images or directories")
    add("-o", "--output", type=Path, help="a directory for the page, the plots, CSV and JSON")
    add("--force", action="store_true", help="replace the files in that directory")
    add("--tests", nargs="+", choices=TESTS, default=TESTS)
    add("--peers", nargs="+", choices=PEERS, default=PEERS)
    add("--effort", type=int, choices=range(10), default=DEFAULT_EFFORT)
    add("--repeats", type=int, default=3, help="timed calls after the warm-up")
    add("--side", type=int, help="measure only a central square with this side")
    add("--kind", choices=("photos", "graphics", "measurements"), help="treat every 8-bit picture as this kind")
    add("--axes", help="treat .npy files as volumes with these axes, such as zyx")
    arguments = parser.parse_args()
    config = BenchmarkConfig(
        tests=arguments.tests,
        peers=arguments.peers,
        effort=arguments.effort,
        repeat_count=arguments.repeats,
        crop_size=arguments.side,
        kind=arguments.kind,
        axes=arguments.axes,
    )
    return run_bench(arguments.inputs, arguments.output, config, arguments.force)


if __name__ == "__main__":
    sys.exit(main())
