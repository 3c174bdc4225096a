"""Programs on which the fuzzer has found a fault, cut down."""

import numpy as np
import pytest

from oracle import check, check_gradient, normal


@pytest.mark.parametrize("shape", [(0,), (0, 3), (2, 0)])
def test_a_list_of_empty_arrays_grows(shape):
    def f(scale, x, n):
        history = [x]
        while len(history) < n:
            history.append(history[-1] * scale)
        return scale * len(history) + np.sum(np.stack(history))

    check(f, 2.0, normal(*shape), 40)
    check_gradient(f, 2.0, normal(*shape), 40)
