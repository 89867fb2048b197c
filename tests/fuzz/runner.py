"""Run the fuzz targets: `NUMBA_BOUNDSCHECK=1 PYTHONPATH=tests python -m fuzz.runner CASES [SEED [TARGET...]]`.

Each target runs CASES cases. A failure prints its target and its case number, which reproduce it.
"""

import importlib
import sys
import traceback
from pathlib import Path

import numpy as np


def list_targets():
    return sorted(path.stem.removeprefix("target_") for path in Path(__file__).parent.glob("target_*.py"))


def run_target(name, case_count, seed=0):
    """Return the number of failed cases."""
    run_case = importlib.import_module(f"fuzz.target_{name}").run_case
    failure_count = 0
    reported_locations = set()
    for case in range(case_count):
        try:
            run_case(np.random.default_rng([seed, case]))
        except Exception as error:
            failure_count += 1
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if (location := (type(error), frame.filename, frame.lineno)) not in reported_locations:
                reported_locations.add(location)
                print(f"{name}, seed {seed}, case {case}:", traceback.format_exc(-4), sep="\n", flush=True)
    print(f"{name}: {case_count:,} cases, {failure_count:,} failures", flush=True)
    return failure_count


def main(case_count, seed=0, *names):
    return any([run_target(name, int(case_count), int(seed)) for name in names or list_targets()])  # noqa: C419


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
