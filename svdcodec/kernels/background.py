"""Compiling kernels in another process, since numba compiles on one thread. The kernel cache carries the result."""

import atexit
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any
lazy import multiprocessing
lazy import subprocess

from svdcodec.base.threads import THREADS_VARIABLE, resolve_thread_count
lazy from svdcodec.kernels.jit import is_cache_writable, is_cached

_TIMEOUT_SECONDS = 120


def start_function(function_path: str, *arguments: str, stderr: int) -> subprocess.Popen[str]:
    """Call "module:function" in a new interpreter that finds the same packages and uses one core."""
    program = "import pkgutil, sys; pkgutil.resolve_name(sys.argv[1])(*sys.argv[2:])"
    return subprocess.Popen(
        [sys.executable, "-P", "-c", program, function_path, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=stderr,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), THREADS_VARIABLE: "1"},
        text=True,
    )


def _has_spare_interpreter() -> bool:
    """An application that embeds Python is its own `sys.executable`, and a pool's workers already fill the cores."""
    is_python = Path(sys.executable or "").name.startswith("python")
    return is_python and resolve_thread_count(None) > 1 and multiprocessing.parent_process() is None


class BackgroundCompiler:
    """Runs a function that compiles kernels, at most once. If that fails, each kernel compiles on first use."""

    def __init__(self, function_path: str) -> None:
        self._function_path = function_path
        self._is_started = False
        self._process: subprocess.Popen[str] | None = None

    def start_unless_cached(self, kernel: Any) -> None:
        if self._is_started:
            return
        self._is_started = True
        if not is_cached(kernel) and is_cache_writable(kernel):
            with suppress(OSError, ValueError):
                if _has_spare_interpreter():
                    self._process = start_function(self._function_path, stderr=subprocess.DEVNULL)
                    atexit.register(self._stop)

    def wait(self) -> None:
        if process := self._process:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_TIMEOUT_SECONDS)
            self._stop()

    def _stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.wait()
