"""tifffile logs some errors and carries on with filled-in samples. Here they become exceptions.

A filter on its logger would miss them in a program that disables logging, so the logger itself is substituted.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tifffile import tifffile


class _ErrorCollector(logging.Logger):
    def __init__(self) -> None:
        super().__init__("tifffile")
        self.messages: list[str] = []

    def isEnabledFor(self, level: int) -> bool:
        return level >= logging.ERROR

    def handle(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


_collector: ContextVar[_ErrorCollector | None] = ContextVar("tifffile_errors", default=None)
_get_default_logger = tifffile.logger


def _get_logger() -> logging.Logger:
    return _collector.get() or _get_default_logger()


tifffile.logger = _get_logger


@contextmanager
def collect_logged_errors() -> Iterator[list[str]]:
    """Silence tifffile in this thread, and yield the list to which its error messages are added."""
    collector = _ErrorCollector()
    with _collector.set(collector):
        yield collector.messages


@contextmanager
def raise_logged_errors() -> Iterator[None]:
    with collect_logged_errors() as errors:
        yield
    if errors:
        raise OSError(f"the TIFF is truncated or corrupt: {errors[0]}")
