"""The kernels' tests and the conformance hashes, at the vector width that this CPU does not use."""

import os
import subprocess
import sys

from conformance.files import REPOSITORY_ROOT

from svdcodec.kernels.jit import FLOAT32_LANES

KERNEL_TESTS = [
    "tests/kernels/test_matmul.py",
    "tests/entropy",
    "tests/layouts",
    "tests/conformance/test_hashes.py::test_package_matches_hash",
]


def test_kernels_pass_at_the_other_vector_width():
    environment = os.environ | {"SVDI_FLOAT32_LANES": "8" if FLOAT32_LANES == 16 else "16"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *KERNEL_TESTS]
    result = subprocess.run(command, cwd=REPOSITORY_ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:]
