"""Compiling in a second process."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.command import run_python

from svdcodec.kernels import background
from svdcodec.kernels.background import BackgroundCompiler

CONFORMANCE_PHOTO = Path(__file__).parents[2] / "spec/conformance/patches-photo.svdi"
FIRST_DECODE_PROGRAM = """
import sys, svdcodec
from svdcodec.layouts.patches.decoder.pipeline import _render_tile_row as kernel
svdcodec.decode(sys.argv[1])
print([kernel.stats.cache_hits.total(), kernel.stats.cache_misses.total()])
"""


def test_a_first_decode_gets_its_rendering_kernel_from_the_second_process(tmp_path):
    environment = {"NUMBA_CACHE_DIR": str(tmp_path), "SVDI_THREADS": "2"}
    result = run_python("-c", FIRST_DECODE_PROGRAM, CONFORMANCE_PHOTO, env=environment, check=True)
    assert (json.loads(result.stdout), result.stderr) == ([1, 0], b"")


@pytest.fixture
def uncached_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("SVDI_THREADS", "2")
    monkeypatch.setattr(background, "multiprocessing", SimpleNamespace(parent_process=lambda: None))
    return SimpleNamespace(overloads={}, _cache=None, stats=SimpleNamespace(cache_path=tmp_path))


def count_runs(kernel, tmp_path, monkeypatch):
    """Start a compiler twice, and return how often its function ran."""
    log_path = tmp_path / "log"
    log_path.touch()
    (tmp_path / "logger.py").write_text(f"def append_line():\n    print(file=open({str(log_path)!r}, 'a'), flush=True)")
    monkeypatch.syspath_prepend(tmp_path)
    compiler = BackgroundCompiler("logger:append_line")
    for _ in range(2):
        compiler.start_unless_cached(kernel)
        compiler.wait()
    return len(log_path.read_text().splitlines())


def test_the_function_runs_once(uncached_kernel, tmp_path, monkeypatch):
    assert count_runs(uncached_kernel, tmp_path, monkeypatch) == 1


@pytest.mark.parametrize("reason", ["one thread", "embedded", "missing interpreter", "worker", "cached", "no cache"])
def test_no_process_runs(reason, uncached_kernel, tmp_path, monkeypatch):
    match reason:
        case "one thread":
            monkeypatch.setenv("SVDI_THREADS", "1")
        case "embedded":
            (tmp_path / "viewer").symlink_to(sys.executable)
            monkeypatch.setattr(sys, "executable", str(tmp_path / "viewer"))
        case "missing interpreter":
            monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
        case "worker":
            background.multiprocessing.parent_process = object
        case "cached":
            uncached_kernel.overloads = {(): None}
        case "no cache":
            uncached_kernel.stats.cache_path = None
    assert count_runs(uncached_kernel, tmp_path, monkeypatch) == 0
