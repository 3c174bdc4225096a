"""The measures of error."""

import numpy as np
import pytest

from loopgrad.porting.distances import LIMITS, compare

_EXACT = np.linspace(-2, 2, 1_000_001)


def _compared(found, exact, own=None):
    return compare([found], [exact.astype(found.dtype) if own is None else own], [exact], LIMITS)


def test_one_element_off_shows_in_the_largest_error():
    found = np.float32(_EXACT)
    assert _compared(found, _EXACT).holds
    found[7] += 1e-3
    result = _compared(found, _EXACT)
    assert result.ours.l2 < 1e-5 and result.ours.peak == pytest.approx(5e-4, 1e-3)
    assert result.is_our_fault


def test_many_small_errors_show_in_the_norm():
    exact = np.append(np.full(1_000_000, 1e-3), 1)
    result = _compared(np.float32(exact + 1e-6), exact)
    assert result.ours.peak < 1e-5 < result.ours.l2 and not result.holds


@pytest.mark.parametrize(
    "found, exact, holds",
    [
        (np.float32([np.nan, np.inf, 1]), [np.nan, np.inf, 1], True),
        (np.float32([np.nan, 1]), [0.0, 1], False),
        (np.float32([0, 1]), [np.nan, 1], False),
        (np.float32([np.inf]), [-np.inf], False),
        (np.float32([-np.inf, 1]), [-1e39, 1], True),
        (np.float32([1e-30]), [0.0], False),
        (np.float32([1, 1]), [1.0], False),
        (np.float16([1.001]), [1.0], True),
        (np.float64([1 + 1e-9]), [1.0], False),
        (np.int64([2**60 + 1]), [2**60], False),
    ],
)
def test_edges(found, exact, holds):
    with np.errstate(over="ignore"):
        assert _compared(found, np.array(exact)).holds == holds
