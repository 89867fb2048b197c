"""The kernel cache, and the private numba API that it relies on."""

import ctypes
import inspect
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core.caching import CacheImpl, FunctionCache, IndexDataCacheFile
from numba.core.codegen import CPUCodegen, JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher

import svdcodec
from svdcodec.kernels import jit
from svdcodec.kernels.matmul import mix_planes

PACKAGE_DIRECTORY = Path(svdcodec.__file__).parent
OUTER_MODULE = """
from svdcodec.kernels.inner import get_inner
from svdcodec.kernels.jit import kernel

get_outer = kernel(lambda: get_inner())
print(get_outer(), sum(get_outer.stats.cache_hits.values()))
"""


@pytest.mark.parametrize(
    ("owner", "name", "parameters"),
    [
        (FunctionCache, "_guard_against_spurious_io_errors", ["self"]),
        (FunctionCache, "_load_overload", ["self", "sig", "target_context"]),
        (IndexDataCacheFile, "__init__", ["self", "cache_path", "filename_base", "source_stamp"]),
        (IndexDataCacheFile, "_load_index", ["self"]),
        (IndexDataCacheFile, "_load_data", ["self", "name"]),
        (JITCodeLibrary, "_optimize_functions", ["self", "ll_module"]),
        (JITCodeLibrary, "_optimize_final_module", ["self"]),
        (JITCodeLibrary, "_finalize_final_module", ["self"]),
        (CPUCodegen, "_module_pass_manager", ["self", "kwargs"]),
        (Compiler, "compile_extra", ["self", "func"]),
        (CPUDispatcher, "add_overload", ["self", "cres"]),
        (CPUDispatcher, "get_call_template", ["self", "args", "kws"]),
    ],
)
def test_numba_still_has_the_private_method(owner, name, parameters):
    assert list(inspect.signature(getattr(owner, name)).parameters) == parameters, "update svdcodec/kernels/jit.py"


def test_numba_still_has_the_private_attributes():
    assert "self._cache." in inspect.getsource(type(mix_planes).compile)
    assert "self._impl_class(" in inspect.getsource(FunctionCache.__init__)
    assert "self._locator_classes" in inspect.getsource(CacheImpl.__init__)
    assert "self._index_path" in inspect.getsource(IndexDataCacheFile.__init__)
    assert "self._cache_file." in inspect.getsource(FunctionCache._load_overload)


def test_only_jit_imports_numba_internals():
    paths = [path for path in PACKAGE_DIRECTORY.rglob("*.py") if "numba.core" in path.read_text("utf-8")]
    assert paths == [Path(jit.__file__)]


@pytest.fixture
def home(tmp_path):
    """A home directory with a copy of the package, to which two small modules are added."""
    shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "svdcodec", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "svdcodec/kernels/outer.py").write_text(OUTER_MODULE)
    write_inner_module(tmp_path, 1)
    return tmp_path


def write_inner_module(home, value):
    source = f"from svdcodec.kernels.jit import helper\nget_inner = helper(lambda: {value})"
    (home / "svdcodec/kernels/inner.py").write_text(source)


def run_outer_kernel(home, preexec_fn=None):
    """Return the kernel's result and its cache hit count."""
    environment = dict.fromkeys(("HOME", "PYTHONPATH", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(home))
    command = [sys.executable, "-Bc", "import svdcodec.kernels.outer"]
    result = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True, preexec_fn=preexec_fn)
    assert result.stderr == ""
    return tuple(map(int, result.stdout.split()))


def test_the_cache_follows_a_change_in_an_imported_module(home):
    assert [run_outer_kernel(home) for _ in range(2)] == [(1, 0), (1, 1)]
    write_inner_module(home, 2)
    assert run_outer_kernel(home) == (2, 0)


@pytest.mark.parametrize("pattern", ["outer*.nbi", "outer*.nbc"])
def test_an_empty_cache_file_is_replaced(home, pattern):
    run_outer_kernel(home)
    (path,) = home.rglob(pattern)
    path.write_bytes(b"")
    assert [run_outer_kernel(home) for _ in range(2)] == [(1, 0), (1, 1)]


def test_a_full_cache_disk_does_not_stop_the_work(home):
    assert run_outer_kernel(home, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))) == (1, 0)


def test_a_read_only_install_and_home_work(home):
    def drop_root_override():
        if os.geteuid() == 0:
            ctypes.CDLL(None).prctl(24, 1)  # PR_CAPBSET_DROP of CAP_DAC_OVERRIDE

    directories = [directory for directory, _, _ in os.walk(home)]
    for directory in directories:
        os.chmod(directory, 0o555)
    try:
        assert run_outer_kernel(home, drop_root_override) == (1, 0)
    finally:
        for directory in directories:
            os.chmod(directory, 0o755)
    assert not list(home.rglob("*.nbi"))
