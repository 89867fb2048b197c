"""A short run of every fuzz target, with bounds checks on."""

import os
import subprocess
import sys

from conformance.files import REPOSITORY_ROOT
from fuzz.runner import list_targets


def test_fuzz_targets_find_no_fault():
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "PYTHONPATH": str(REPOSITORY_ROOT / "tests")}
    command = [sys.executable, "-m", "fuzz.runner", "400"]
    result = subprocess.run(command, cwd=REPOSITORY_ROOT, env=environment, capture_output=True, text=True)
    assert result.stdout.splitlines() == [f"{name}: 400 cases, 0 failures" for name in list_targets()], result.stderr
