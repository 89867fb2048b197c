"""Runs stripes in parallel, although Huffman coding has to take them in order."""

import threading
from collections.abc import Callable

from svdcodec.base.threads import parallel_map


def run_pipeline[Input, Output](
    job_count: int,
    read: Callable[[int], Input],
    transform: Callable[[int, Input], Output],
    write: Callable[[int, Output], None],
    thread_count: int,
) -> None:
    """For each index, read, transform and write. Only transforms overlap, and one job for each thread is in memory."""
    read_lock = threading.Lock()
    finished_events = list[threading.Event]()
    has_failed = False

    def run_job(_: int) -> None:
        nonlocal has_failed
        finished = threading.Event()
        try:
            # A job takes its index when it starts, so that none waits for one that was cancelled.
            with read_lock:
                if has_failed:
                    return
                index = len(finished_events)
                finished_events.append(finished)
                job_input = read(index)
            output = transform(index, job_input)
            if index:
                finished_events[index - 1].wait()
            if not has_failed:
                write(index, output)
        except BaseException:
            has_failed = True
            raise
        finally:
            finished.set()

    parallel_map(run_job, range(job_count), thread_count)
