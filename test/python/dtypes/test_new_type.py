"""A type is added as a row of the table, even one whose IR type another already has."""

import numpy as np
import pytest

import loopgrad as lg
from loopgrad import dtypes

LARGE = np.array([1, 2**31, 2**32 - 1], np.uint32)


@pytest.fixture(autouse=True)
def uint32(monkeypatch):
    monkeypatch.setattr(dtypes, "_by_name", dict(dtypes._by_name))
    row = dtypes.DType("uint32", "i32", "u", 32)
    monkeypatch.setattr(dtypes, "SUPPORTED", (*dtypes.SUPPORTED, row))
    yield
    dtypes.from_numpy.cache_clear()


def test_it_keeps_its_sign_through_loops_lists_and_the_call():
    def program(x, n):
        total, seen = x[::-1].copy(), []
        for k in range(n):
            if total[k % 3] != 0:
                total = total + LARGE
            seen.append(total[0])
        x += total
        wide = x.astype(np.int64), x * 0.5, x.sum(dtype=np.float64)
        return total, np.array(seen), np.concatenate([x, x]).reshape(2, 3).T, *wide

    given, copy = LARGE.copy(), LARGE.copy()
    found, wanted = lg.jit(program)(given, 4), program(copy, 4)
    for one, other in zip((*found, given), (*wanted, copy), strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


def test_a_ufunc_that_reads_the_sign_is_refused_until_it_has_a_row():
    with pytest.raises(lg.CompileError, match="maximum is not supported on uint32"):
        lg.jit(lambda x: np.maximum(x, x[::-1]))(LARGE)
