"""A sample of scripts/accuracy.py's sweep."""

import accuracy
import numpy as np
import pytest
import reference


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", accuracy.INEXACT)
def test_within_its_bound(name):
    for dtype in reference.FLOATS:
        assert accuracy.worst_error(name, dtype, step=4099) <= min(accuracy.bound(name, dtype), 1000), dtype


def test_errors_are_measured_in_units_of_the_last_place():
    actual = np.array([1 + 2**-22, 2**-149, np.inf, np.nan, 1, np.finfo("f").max], np.float32)
    expected = np.array([1, 0, 1e39, np.nan, np.nan, np.inf])
    assert reference.ulps(actual, expected).tolist() == [2, 1, 0, 0, np.inf, np.inf]


def test_the_quick_filter_keeps_every_larger_error():
    expected = np.array([1, 1, 1e-44, 1, np.nan, np.inf, 3])
    actual = np.array([1 + 2**-22, 1 + 2**-23, 2e-44, np.nan, 1, 1, 3], np.float32)
    assert accuracy._might_exceed(1.5, actual, expected).tolist() == [0, 2, 3, 4, 5]
