"""Threads, forked workers and the process's BLAS settings."""

import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import threadpoolctl
from support.images import make_photo

from svdcodec import decode, encode
from svdcodec.base.threads import limit_blas_threads, resolve_thread_count

LATE_THREAD_PROGRAM = """
import threading, numpy as np, svdcodec

def save():
    threading.main_thread().join()
    samples = np.zeros((2100, 2100), np.uint8)
    print(svdcodec.decode(svdcodec.encode(samples, effort=0, threads=2), threads=2).shape)

threading.Thread(target=save).start()
"""


def round_trip(quality):
    data = encode(make_photo(64, 10_000), quality=quality, effort=0, threads=2)
    return data, decode(data, threads=2).tobytes()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_forked_workers_give_the_same_bytes_and_pixels():
    qualities = [30, 60] * 2
    expected = [round_trip(quality) for quality in qualities[:2]] * 2
    with ThreadPoolExecutor(4) as threads:
        thread_results = threads.map(round_trip, qualities, timeout=120)
        with multiprocessing.get_context("fork").Pool(2) as processes:  # forked while the threads work
            assert processes.map_async(round_trip, qualities).get(120) == expected
        assert list(thread_results) == expected


def test_a_thread_can_encode_after_the_main_thread_has_returned():
    result = subprocess.run([sys.executable, "-c", LATE_THREAD_PROGRAM], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("(2100, 2100)\n", "")


def get_blas_limits():
    return {library["num_threads"] for library in threadpoolctl.threadpool_info() if library["user_api"] == "blas"}


def test_overlapping_encodes_leave_the_blas_limit_as_it_was_and_adjustable():
    def hold_limit(has_entered, may_exit):
        with limit_blas_threads():
            has_entered.set()
            may_exit.wait(60)

    with threadpoolctl.threadpool_limits(3), ThreadPoolExecutor(2) as pool:
        threadpoolctl.OpenBLASController.clear_controlling_thread()  # as if the process had started with 3
        holders = []
        for _ in range(2):
            has_entered = threading.Event()
            may_exit = threading.Event()
            holders.append((pool.submit(hold_limit, has_entered, may_exit), may_exit))
            has_entered.wait(60)
        for future, may_exit in holders:
            assert 1 in get_blas_limits()
            may_exit.set()
            future.result()
        assert get_blas_limits() == {3}
        with threadpoolctl.threadpool_limits(2):  # the pool's threads are still alive
            assert get_blas_limits() == {2}


def test_the_environment_sets_the_default_thread_count(monkeypatch):
    monkeypatch.setenv("SVDI_THREADS", "5")
    assert (resolve_thread_count(None), resolve_thread_count(2)) == (5, 2)
    monkeypatch.setenv("SVDI_THREADS", "many")
    with pytest.raises(ValueError, match="SVDI_THREADS must be an integer of 1 or more, not 'many'"):
        resolve_thread_count(None)
