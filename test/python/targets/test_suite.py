"""Each accelerator that runs here gives the differential suite's results."""

import copy

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, check
from helpers.suite import CASES
from loopgrad.support import trees

TOLERANCE = 1e-5


def _widened(x):
    return x.astype(np.float64) if getattr(x, "dtype", None) == np.float32 else x


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CASES if "product" in name] + ["lstm", "layer"])
def test_with_a_real_gpu_s_plans(name):
    """PoCL's own description gives products other plans."""
    test_case(name, "opencl-generic")


@pytest.mark.parametrize("name", CASES)
def test_case(name, accelerator):
    function, args, derive = CASES[name]
    if derive is None:
        check(function, *args, rtol=TOLERANCE, target=accelerator)
        return
    found = lg.jit(derive(function), target=accelerator)(*copy.deepcopy(args))
    roomy = lg.value_and_grad if name.startswith("budget") else derive  # For twice the bytes.
    expected = lg.jit(roomy(function))(*map(_widened, args))
    assert all(np.asarray(x).dtype == np.float32 for x in trees.leaves(found))
    assert_same(found, expected, strict=False, rtol=TOLERANCE)
