"""Sums of many 16-bit or 32-bit floats, in values and in gradients, against float64."""

import contextlib

import numpy as np
from hypothesis import strategies

import loopgrad as lg

# `a` and `b` have one shape, and the long axis is `axis`.
_VALUES = (
    *("np.sum(a, axis)", "np.mean(a, axis)", "a.mean()", "np.var(a, axis)", "np.std(a, axis)"),
    *("np.average(a, axis)", "np.nanmean(a, axis)", "np.mean(a * b, axis)", "np.median(a, axis)"),
    "np.moveaxis(a, axis, 1) @ np.moveaxis(b, axis, 0)",
    "np.dot(a.ravel(), b.ravel())",
    "np.einsum('ij,ij->', a, b)",
)
_BY_ROWS = (
    "total = wide(0)\n    for row in np.moveaxis(a, axis, 0):\n"
    "        total += np.sum(row * w, dtype=wide)\n    return total"
)
# Each uses the three elements of `w` very often. All are linear in it.
_USES = (
    "return np.sum(np.moveaxis(a, axis, 0) * w, dtype=wide)",
    "return np.sum(w[np.arange(a.size) % 3] * a.ravel(), dtype=wide)",
    "return np.sum(np.moveaxis(a, axis, 0) @ w, dtype=wide)",
    "return np.sum(np.tile(w, a.size // 3) * a.ravel(), dtype=wide)",
    _BY_ROWS,
    "total = wide(0)\n    for k, term in enumerate(a.ravel()):\n"
    "        total += wide(w[k % 3] * term)\n    return total",
)
_TERMS = "np.full(SHAPE, 0.1)", "rng.uniform(0, 0.3, SHAPE)", "0.2 + rng.normal(0, 0.01, SHAPE)"

_TEMPLATE = """import numpy as np
from ml_dtypes import bfloat16
from numpy import float16, float32

SETTINGS = {settings}


def program(w, a, b):
    {body}


rng, axis, wide, SHAPE = np.random.default_rng(0), {axis}, np.float64, {shape}
ARGUMENTS = [x.astype({dtype}) for x in (np.ones(3), {terms}, {terms})]
"""


@strategies.composite
def cases(draw, targets):
    def pick(*options):
        return draw(strategies.sampled_from(options))

    axis, length, is_gradient = pick(0, 1), pick(1000, 4099, 70_000), pick(False, True)
    body = pick(*_USES) if is_gradient else f"return {pick(*_VALUES)}"
    return _TEMPLATE.format(
        settings={"family": "long_sums", "is_gradient": is_gradient, "by_rows": body == _BY_ROWS},
        body=body,
        axis=axis,
        shape=(3, length) if axis else (length, 3),
        dtype=pick("float16", "bfloat16", "float32"),
        terms=pick(*_TERMS),
    )


def _error(found, exact):
    return np.max(np.abs(np.asarray(found, np.float64) - exact)) / np.max(np.abs(exact))


def check(path, loaded):
    """A value may have twice NumPy's error, or a few roundings. A gradient has only those."""
    program, args = loaded["program"], loaded["ARGUMENTS"]
    exact_args = [x.astype(np.float64) for x in args]
    one = np.ones(1, args[0].dtype)
    allowed = float((np.nextafter(one, one + one) - one)[0]) * (4 if one.itemsize == 2 else 16)
    if loaded["SETTINGS"]["is_gradient"]:
        found = lg.grad(program)(*args)
        exact = np.array([program(unit, *exact_args[1:]) for unit in np.eye(3)])
        # A loop that reads an array whole adds up to 4,096 cotangents one by one in float32.
        terms = max(loaded["SHAPE"])
        if one.itemsize == 4 and terms <= 4096 and loaded["SETTINGS"]["by_rows"]:
            allowed = terms * float(np.finfo(np.float32).eps) / 2
    else:
        found, exact = lg.jit(program)(*args), program(*exact_args)
        if np.max(np.abs(exact)) < 1e-6:  # The variance of a constant.
            return "not run"
        # NumPy's einsum does not take bfloat16.
        with np.errstate(all="ignore"), contextlib.suppress(TypeError):
            allowed = np.fmax(allowed, 2 * _error(program(*args), exact))
    assert _error(found, exact) <= allowed, f"found {found}\nexpected {exact}"
    return "agreed"
