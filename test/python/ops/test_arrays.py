"""Each array operation, called as an importer calls it, with static and with dynamic extents."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import loopgrad as lg
from helpers.built_functions import compiled, text_of
from helpers.oracle import assert_same, normal
from loopgrad.dtypes import F64, I32
from loopgrad.ir import tensor
from loopgrad.ops import (
    contract,
    convolution,
    creation,
    elementwise,
    indexing,
    layout,
    padding,
    reduce,
    scan,
    windows,
)

V, M, T = normal(5), normal(3, 4), normal(2, 3, 4)
IMAGES, FILTERS = normal(2, 3, 9), normal(4, 3, 2)
ROWS = np.array([2, -1, 0, 2])


def _arith(b, name):
    return lambda x, y: b.arith(name, x, y)


def _selection(b, x, rows):
    return indexing.Selection(b, tensor.extents(b, x), {0: rows}, 0)


def _added_at(x, rows):
    np.add.at(x := x.copy(), rows, x[rows])
    return x


def _windows(x):
    """Of two elements that are three apart, at every second place."""
    return sliding_window_view(x, 4, axis=-1)[..., ::2, ::3]


# How to build it, what NumPy gives, and the arguments.
CASES = {
    "matmul": (contract.matmul, np.matmul, T, normal(4, 2)),
    "einsum": (
        lambda b, x, y, z: contract.einsum(b, [(x, "ijk"), (y, "jk"), (z, "l")], "li"),
        lambda x, y, z: np.einsum("ijk,jk,l->li", x, y, z),
        *(T, M, V),
    ),
    "convolve": (
        lambda b, x, y: convolution.convolve(b, x, y, 0, 7),
        np.convolve,
        *(V, normal(3)),
    ),
    "iota": (
        lambda b, x: creation.iota(b, tensor.extents(b, x), 1),
        lambda x: np.indices(x.shape)[1],
        M,
    ),
    "band": (
        lambda b, x, k: creation.band(b, *tensor.extents(b, x), "le", k),
        lambda x, k: np.tri(*x.shape, k, dtype=bool),
        *(M, -1),
    ),
    "apply": (
        lambda b, x, y, z: elementwise.apply(
            b, lambda u, v, w: b.arith("subf", b.arith("mulf", u, v), w), x, y, z
        ),
        lambda x, y, z: x * y - z,
        *(T, M, np.float64(2)),
    ),
    "convert": (
        lambda b, x: elementwise.convert(b, x, I32),
        lambda x: x.astype(np.int32),
        5 * M,
    ),
    "broadcast_to": (
        lambda b, x: elementwise.broadcast_to(b, x, [2, *tensor.extents(b, x)]),
        lambda x: np.stack([x, x]),
        M,
    ),
    "gather": (lambda b, x, rows: _selection(b, x, rows).gather(x), lambda x, k: x[k], M, ROWS),
    "scatter": (
        lambda b, x, rows: (picked := _selection(b, x, rows)).scatter(
            x, picked.gather(x), _arith(b, "addf")
        ),
        _added_at,
        *(M, ROWS),
    ),
    "nonzero": (indexing.nonzero, np.nonzero, M > 0),
    "rearrange": (
        lambda b, x: layout.rearrange(b, x, [2, None, 0, 1]),
        lambda x: x.transpose(2, 0, 1)[:, None],
        T,
    ),
    "reshape": (lambda b, x: layout.reshape(b, x, [4, 6]), lambda x: x.reshape(4, 6), T),
    "merge_axes": (
        lambda b, x: layout.merge_axes(b, x, [0, 2]),
        lambda x: x.transpose(0, 2, 1).reshape(8, 3),
        T,
    ),
    "concatenate": (
        lambda b, x, y: layout.concatenate(b, [x, y, x], 1),
        lambda x, y: np.concatenate([x, y, x], 1),
        *(M, normal(3, 2)),
    ),
    "stack": (
        lambda b, x, y: layout.stack(b, [x, y], 1),
        lambda x, y: np.stack([x, y], 1),
        *(M, -M),
    ),
    "roll": (lambda b, x, k: layout.roll(b, x, k, 1), lambda x, k: np.roll(x, k, 1), M, -7),
    "tile": (lambda b, x: layout.tile(b, x, [2, 3]), lambda x: np.tile(x, (2, 3)), M),
    "repeat": (
        lambda b, x, n: layout.tile(b, x, [1, n], each=True),
        lambda x, n: np.repeat(x, n, 1),
        *(M, 2),
    ),
    "diagonal": (
        lambda b, x, k: layout.diagonal(b, x, k, 1, 2),
        lambda x, k: np.diagonal(x, k, 1, 2),
        *(T, 2),
    ),
    "pad with a constant": (
        lambda b, x, c: padding.with_constant(b, x, [(1, 0), (2, 3)], c),
        lambda x, c: np.pad(x, [(1, 0), (2, 3)], constant_values=c),
        *(M, np.float64(7)),
    ),
    **{
        f"pad by {mode}": (
            lambda b, x, mode=mode: padding.with_copies(b, x, [(2, 11)], mode),
            lambda x, mode=mode: np.pad(x, (2, 11), mode),
            V,
        )
        for mode in padding.MODES
    },
    "sum": (
        lambda b, x: reduce.keep_axes(b, reduce.reduce(b, "add", x, [0, 2]), [0, 2]),
        lambda x: x.sum((0, 2), keepdims=True),
        T,
    ),
    "maximum from a start": (
        lambda b, x, start: reduce.reduce(b, "max", x, [1], start),
        lambda x, start: x.max(1, initial=start),
        *(M, np.float64(0.5)),
    ),
    "empty product": (
        lambda b, x: reduce.reduce(b, "mul", x, [1]),
        lambda x: x.prod(1),
        np.ones((3, 0)),
    ),
    "first maximum or NaN": (
        lambda b, x: reduce.position_of(b, "max", x, F64, 1),
        lambda x: x.argmax(1),
        np.array([[1, 3, 3], [9, np.nan, np.nan]]),
    ),
    "accumulate": (
        lambda b, x: scan.accumulate(b, _arith(b, "subf"), x, 1),
        lambda x: np.subtract.accumulate(x, 1),
        T,
    ),
    "fold": (
        lambda b, x: scan.fold(b, _arith(b, "subf"), x, 0, None),
        np.subtract.reduce,
        M,
    ),
    "patches": (lambda b, x: windows.patches(b, x, [2], [2], [3]), _windows, IMAGES),
    "pool": (
        lambda b, x: windows.pool(b, "max", x, F64, [2], [2], [3]),
        lambda x: _windows(x).max(-1),
        IMAGES,
    ),
    "correlate": (
        lambda b, x, w: windows.correlate(b, x, w, [2], [3]),
        lambda x, w: np.einsum("ncpk,fck->nfp", _windows(x), w),
        *(IMAGES, FILTERS),
    ),
}


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", CASES)
def test_an_operation_agrees_with_numpy(name, dynamic):
    build, reference, *args = CASES[name]
    assert_same(compiled(build, *args, dynamic=dynamic)(*args), reference(*args))


MISMATCHES = {
    "matmul": (contract.matmul, M, M),
    "apply": (lambda b, x, y: elementwise.apply(b, _arith(b, "addf"), x, y), M, V),
    "concatenate": (lambda b, x, y: layout.concatenate(b, [x, y], 0), M, normal(3, 2)),
    "stack": (lambda b, x, y: layout.stack(b, [x, y], 0), V, normal(3)),
}


@pytest.mark.parametrize("name", MISMATCHES)
def test_a_static_mistake_is_refused_and_a_dynamic_one_is_checked(name):
    build, *args = MISMATCHES[name]
    with pytest.raises(lg.CompileError):
        text_of(build, *args)
    run = compiled(build, *args, dynamic=True)
    with pytest.raises(ValueError):
        run(*args)


def test_a_position_that_is_proved_inside_needs_no_check():
    def element(bound):
        def build(b, x, i):
            place = b.index.min(b.index.max(i, -5), bound)
            return tensor.extract(b, x, [indexing.position(b, place, 5, 0)])

        return build

    def from_zero(b, x, i):
        return element(4)(b, x, b.index.max(i, 0))

    assert "cf.assert" not in text_of(from_zero, V, 0)
    run = compiled(element(5), V, 0)
    assert (run(V, -9), run(V, 4)) == (V[0], V[4])
    with pytest.raises(IndexError, match="axis 0 with size 5"):
        run(V, 5)
