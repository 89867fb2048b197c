"""The progress bar, which only a terminal gets."""

import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

lazy from tqdm import tqdm

from svdcodec.cli.interrupts import register_cleanup


class ProgressBar:
    """Counts files or, if there is only one, the tiles of each pass."""

    def __init__(self, file_count: int) -> None:
        self._counts_files = file_count > 1
        self._lock = threading.Lock()
        unit = "file" if self._counts_files else "tile"
        self._bar = tqdm(total=file_count, unit=unit, leave=False) if sys.stderr.isatty() else None

    def update_tiles(self, completed_count: int, total_count: int) -> None:
        if self._bar is None or total_count == 1:
            return
        with self._lock:
            if self._counts_files:
                self._bar.set_postfix_str(f"tile {completed_count}/{total_count}")
                return
            if total_count != self._bar.total or self._bar.n == total_count:
                self._bar.reset(total_count)
            self._bar.update(completed_count - self._bar.n)

    @contextmanager
    def complete_file(self) -> Iterator[None]:
        """Clear the bar so that the block can print, one thread at a time, and then count the file."""
        with self._lock:
            if self._bar is not None:
                self._bar.clear()
            yield
            if self._bar is not None and self._counts_files:
                self._bar.set_postfix_str("", refresh=False)
                self._bar.update()
                self._bar.refresh()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


@contextmanager
def show_progress(file_count: int) -> Iterator[ProgressBar]:
    with closing(ProgressBar(file_count)) as progress, register_cleanup(progress.close):
        yield progress
