"""Exiting promptly and cleanly on Ctrl-C, SIGTERM and SIGHUP.

Python runs signal handlers only in the main thread, and only between bytecodes. So a command runs in another thread,
and the handler ends the process without waiting for the kernel or library call that is in progress.
"""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from types import FrameType

from svdcodec.cli.messages import print_message

_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]

exit_lock = threading.RLock()
"""Hold this during a short step that an interrupt must not split, such as creating a file."""
_cleanups: dict[object, Callable[[], object]] = {}


@contextmanager
def register_cleanup(cleanup: Callable[[], object]) -> Iterator[None]:
    """Call `cleanup` if a signal ends the process within this context. The latest registration runs first."""
    key = object()
    with exit_lock:
        _cleanups[key] = cleanup
    try:
        yield
    finally:
        with exit_lock:
            del _cleanups[key]


def run_interruptibly(command: Callable[[], int]) -> int:
    if threading.current_thread() is not threading.main_thread():
        return command()  # only the main thread may install handlers
    handled_signals = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    previous_handlers = {number: signal.signal(number, _exit_on_signal) for number in handled_signals}
    try:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(command).result()
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _exit_on_signal(number: int, _: FrameType | None) -> None:
    exit_lock.acquire()  # never released, so that no thread creates another file
    for cleanup in reversed(list(_cleanups.values())):
        with suppress(Exception):
            cleanup()
    with suppress(OSError):  # the terminal may be gone
        print_message("svdi: interrupted")
        sys.stderr.flush()
    if number != signal.SIGINT:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    os._exit(1)
