"""Ordering and failure of the stripe pipeline."""

import time

import pytest

from svdcodec.layouts.jpeg.pipeline import run_pipeline


def square_slowly(index, value):
    time.sleep(0.001 * (3 - index % 4))  # later jobs finish first
    return value**2


@pytest.mark.parametrize("thread_count", [1, 4])
def test_reads_and_writes_are_in_order(thread_count):
    inputs = iter(range(20))
    outputs = []
    run_pipeline(20, lambda _: next(inputs), square_slowly, lambda _, value: outputs.append(value), thread_count)
    assert outputs == [value**2 for value in range(20)]


@pytest.mark.parametrize("failing_stage", ["read", "transform", "write"])
def test_failure_stops_later_writes(failing_stage):
    written_indices = []

    def create_stage(name):
        def run_stage(index, *_):
            if (name, index) == (failing_stage, 5):
                raise ValueError(name)
            if name == "write":
                written_indices.append(index)

        return run_stage

    with pytest.raises(ValueError, match=failing_stage):
        run_pipeline(100, *map(create_stage, ["read", "transform", "write"]), thread_count=4)
    assert written_indices == list(range(len(written_indices)))
    assert len(written_indices) <= 5
