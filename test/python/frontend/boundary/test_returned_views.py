"""Results share memory with the arguments, and with each other, where NumPy's do."""

import itertools

import numpy as np
import pytest

import loopgrad as lg
from helpers.frontend_checks import collector
from loopgrad.runtime import load

PROGRAMS = []
program = collector(PROGRAMS)


@program
def slices(a, n):
    return a[1:-1], a[n], a[::-1, n:], a[n::-2, None, 1], a[n, 1, ...], a[4:], a.T[n], a.copy()[1:]


@program
def reshapes(a, n):
    return a.reshape(3, -1), a.ravel()[n:], a.T.ravel(), a[:, 0].ravel(), np.ascontiguousarray(a)


@program
def read_only_views(a, n):
    return np.broadcast_to(a[n], (2, 6))[:, 1:], np.diagonal(a, 1), np.diag(a)


@program
def lookalikes(a, n):
    return np.einsum("ii->i", a[:, :4]), a[np.array(n)], np.take(a, n, 0)


@program
def views_of_a_new_array(a, n):
    b = a * 2
    return b[n:], b.T, b, (a + 1)[0], a[[0, 1]]


@program
def written_and_returned(a, n):
    row = a[n]
    row[1] = -1
    return row, a


@program
def an_argument_on_some_paths(a, n):
    b = a
    for _ in range(n):
        b = b + 1
    return b, b[1]


@program
def each_may_be_the_one_before(a, n):
    found = [a]
    for k in (1, 0, 2, 0, 1):
        found.append(found[-1] if k == n or k == 0 else found[-1] + 1)
    return found


@program
def a_view_on_some_paths(a, n):
    if n == 0:
        return (a[0],)
    return (a.reshape(2, -1)[1, ::-2] if n == 1 else a[1] * 2,)


@program
def a_view_that_a_loop_moves(a, n):
    block = a[:2, ::-2]
    while n:
        block, n = (a[2:, :3] if n > 1 else block)[::-1], n - 1
    return block, block.T[2]


@program
def the_first_row_that_suits(a, n):
    for row in a:
        if row[0] > 7 * n:
            return (row,)
    return (np.zeros(6),)


def arguments():
    yield np.arange(24.0).reshape(4, 6)
    yield np.arange(24.0).reshape(6, 4).T
    yield np.arange(96.0).reshape(8, 12)[::-2, ::2]


def check(function, compiled):
    for n, (ours, theirs) in itertools.product(
        range(3), zip(arguments(), arguments(), strict=True)
    ):
        got, expected = compiled(ours, n), function(theirs, n)
        for x, y in zip(got, expected, strict=True):
            np.testing.assert_array_equal(x, y, strict=True)
            assert np.shares_memory(x, ours) == np.shares_memory(y, theirs)
            if np.shares_memory(y, theirs):
                assert x.ctypes.data - ours.ctypes.data == y.ctypes.data - theirs.ctypes.data
                assert x.flags.writeable == y.flags.writeable
        for i, j in itertools.combinations(range(len(got)), 2):
            assert np.shares_memory(got[i], got[j]) == np.shares_memory(expected[i], expected[j])


@pytest.mark.parametrize("function", PROGRAMS)
def test_results_are_views_where_numpy_s_are(function):
    check(function, lg.jit(function))


@pytest.mark.parametrize("function", [slices, a_view_that_a_loop_moves])
def test_an_artifact_returns_views(function, tmp_path):
    lg.jit(function).export(tmp_path / "a.lgx", next(arguments()), 1)
    check(function, load(tmp_path / "a.lgx"))


def test_a_view_put_into_an_argument_s_list():
    def note(a, seen):
        seen.append(a[1:])

    a, seen = np.zeros(3), []
    lg.jit(note)(a, seen)
    seen[0][:] = 1
    assert a.tolist() == [0, 1, 1]


def test_transformed_functions_return_new_arrays():
    a, rest = np.ones((3, 4)), lambda x: x[1:]
    found = [*lg.jvp(rest, (a,), (a,)), lg.vmap(rest)(a), lg.vjp(rest, a)[0]]
    found += [lg.vmap(lambda _, y: y, in_axes=(0, None))(a, a), lg.jacobian(rest)(a)]
    found += lg.grad(lambda x, y: np.sum(x + y), argnums=(0, 1))(a, a)
    assert all(x.flags.writeable for x in found)
    assert not any(np.shares_memory(x, y) for x, y in itertools.combinations([a, *found], 2))


def test_a_view_of_an_array_on_a_device_is_a_copy_there(accelerator, tmp_path):
    a, compiled = np.arange(4, dtype=np.float32), lg.jit(lambda a: a[1:], target=accelerator)
    assert np.shares_memory(compiled(a), a)
    compiled.export(tmp_path / "a.lgx", a)
    for function in compiled, load(tmp_path / "a.lgx"):
        found = function(lg.to_device(a, accelerator))
        assert isinstance(found, lg.DeviceArray) and np.asarray(found).tolist() == [1, 2, 3]
