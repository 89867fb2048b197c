"""Kernels that skip numba's dispatch."""

import pytest

from svdcodec.kernels import jit


def test_a_monomorphic_kernel_skips_dispatch_after_its_first_call(monkeypatch):
    monkeypatch.setattr(jit, "IS_BOUNDS_CHECKED", False)
    double = jit.monomorphic_kernel(lambda value: 2 * value)
    assert (double(1.5), double(2)) == (3.0, 4.0)
    assert len(double.signatures) == 1


def test_with_bounds_checks_a_monomorphic_kernel_rejects_a_second_type(monkeypatch):
    monkeypatch.setattr(jit, "IS_BOUNDS_CHECKED", True)
    triple = jit.monomorphic_kernel(lambda value: 3 * value)
    assert triple(1.5) == 4.5
    with pytest.raises(ValueError, match="too many values"):
        triple(2)
