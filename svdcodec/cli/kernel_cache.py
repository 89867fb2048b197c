"""`svdi compile`. It runs each workload in its own process, since numba compiles on one thread."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

from svdcodec.base.threads import resolve_thread_count
from svdcodec.cli.interrupts import exit_lock, register_cleanup
from svdcodec.cli.messages import print_message
from svdcodec.cli.workloads import WORKLOADS
from svdcodec.kernels.background import start_function


def fill_kernel_cache(threads: int | None) -> None:
    with ThreadPoolExecutor(resolve_thread_count(threads)) as pool:
        list(pool.map(_compile_workload, WORKLOADS))


def _compile_workload(name: str) -> None:
    with exit_lock:
        process = start_function("svdcodec.cli.workloads:run_workload", name, stderr=subprocess.PIPE)
    with process, register_cleanup(process.kill):
        _, errors = process.communicate()
    if process.returncode:
        cause = errors.strip().rpartition("\n")[2] or f"exit status {process.returncode}"
        raise OSError(f"cannot compile the kernels for {name}: {cause}")
    print_message(f"compiled the kernels for {name}")
