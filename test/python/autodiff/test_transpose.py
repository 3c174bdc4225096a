"""The derivatives of array operations."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.differences import check_reverse
from helpers.oracle import assert_same, check_gradient, normal

PLACES = np.array([2, 0, 2, -1])


def written(x, where, value):
    x = x.copy()
    x[where] = value
    return x


def added_at(x, where, value):
    x = x.copy()
    np.add.at(x, where, value)
    return x


# Each takes an array of shape (4, 5), and an integer that is known only at run time.
OPERATIONS = {
    "broadcast": lambda x, n: x[0] * x[:, :1] + x[1, 1] * x[:, None, :],
    "broadcast_to": lambda x, n: np.broadcast_to(x[:, 1:2], (2, 4, 3)),
    "slices": lambda x, n: x[::2, 1::3] * x[::-3, 3:0:-2],
    "run_time_slices": lambda x, n: x[:n, n:] * x[n - 1, ::-1][n:],
    "run_time_steps": lambda x, n: x[:: n + 1, :: -n - 1],
    "empty": lambda x, n: np.sum(x[2:2] * x[:0], axis=0) * x[0] + np.prod(x[:, 5:]) * x[1],
    "transpose": lambda x, n: x.T[1:] * x[:, :4],
    "reshape": lambda x, n: x.T.reshape(2, 10) * x.reshape(2, 2, 5)[1].reshape(-1),
    "run_time_reshape": lambda x, n: x[:n].reshape(-1) * x[:n, ::-1].T.reshape(-1),
    "rank_zero": lambda x, n: x[1:2, 2].reshape(()) * np.array(x[0, 0]) * x[2, 2, ...].reshape(1),
    "gather": lambda x, n: x[PLACES] * x[PLACES, PLACES[::-1]][:, None],
    "run_time_gather": lambda x, n: x[:, PLACES[:n]],
    "mask": lambda x, n: x[x > 0],
    "scatter_keeps_the_last": lambda x, n: written(x, PLACES, x * x),
    "add_at": lambda x, n: added_at(x, (PLACES, PLACES), x[:, 0] ** 2),
    "mask_write": lambda x, n: written(x, x > 0, x[0, 0]),
    "slice_write": lambda x, n: written(x, np.s_[::-2, 1::2], x[0, :2]),
    "run_time_write": lambda x, n: written(x, np.s_[1 : n + 1], x[:n] ** 2),
    "concatenate": lambda x, n: np.concatenate([x[:, :n], x * x, np.ones((4, 1))], axis=1),
    "stack": lambda x, n: np.stack([x[0], x[1] * x[0]], axis=1),
    "roll_and_pad": lambda x, n: np.pad(np.roll(x, n, axis=1), 1),
    "sum": lambda x, n: np.sum(x[:n], axis=0) * np.sum(x, axis=1, keepdims=True),
    "mean_and_var": lambda x, n: np.mean(x, axis=0) * np.var(x[: n + 1], axis=0),
    "extrema": lambda x, n: np.max(x[: n + 1], axis=0) * np.min(x, axis=1)[:, None] + np.max(x),
    "prod": lambda x, n: np.prod(x[:n], axis=0) + np.prod(x),
    "cumsum": lambda x, n: np.cumsum(x[:n], axis=0),
    "matmul": lambda x, n: (x @ x.T) @ x[:, 0] + x[0, :4] @ x[:, 1:],
    "run_time_matmul": lambda x, n: x[:, :n] @ x[:n],
    "batched_matmul": lambda x, n: x.reshape(2, 2, 5) @ x.T,
    "diagonal": lambda x, n: np.einsum("ii,ij->j", x[:, :4], x),
    "norm": lambda x, n: np.linalg.norm(x, axis=0),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_first_and_second_order(name):
    operation, x, d = OPERATIONS[name], normal(4, 5), normal(4, 5, seed=1)

    def f(x, n):
        return np.sum(1 / (2 + (operation(x, n) + 0.3) ** 2))

    def derivatives(x, n):
        def slope(y):
            gradient = lg.grad(f)(y, n)
            return np.sum(gradient * d), gradient

        curvature, gradient = lg.grad(slope, has_aux=True)(x)
        return gradient, lg.jvp(lambda y: f(y, n), (x,), (d,))[1], curvature

    compiled, steps = lg.jit(derivatives), 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    for n in (3, 1, 0):
        gradient, tangent, curvature = compiled(x, n)
        slopes = [(f(x + step, n) - f(x - step, n)) / 2e-6 for step in steps]
        change = (compiled(x + 1e-6 * d, n)[0] - compiled(x - 1e-6 * d, n)[0]) / 2e-6
        np.testing.assert_allclose(gradient.ravel(), slopes, rtol=1e-6, atol=1e-7)
        np.testing.assert_allclose(tangent, np.sum(gradient * d), rtol=1e-11, atol=1e-13)
        np.testing.assert_allclose(curvature, change, rtol=1e-6, atol=1e-7)


def test_ties_for_an_extremum_share_evenly():
    def f(x):
        return np.sum(np.max(x, axis=1)) + 12 * np.min(x)

    x = np.array([[1.0, 3, 3], [1, 1, 1]])
    expected = np.array([[3, 0.5, 0.5], [3 + 1 / 3] * 3])
    assert_same(lg.grad(f)(x), expected)
    assert lg.jvp(f, (x,), (x,))[1] == pytest.approx(f(x))


def test_a_nan_extremum_has_a_nan_gradient():
    gradient = lg.grad(lambda x: np.sum(np.max(x, axis=1)))(np.array([[1, np.nan], [1, 2]]))
    assert_same(gradient, np.array([[np.nan, np.nan], [0, 1]]))


def test_an_extremum_finds_its_term_again_in_a_loop():
    def f(x):
        total = 0.0
        for _ in range(3):
            total += np.max(x * x[::-1] * 0.37 + x / 3) + np.min(np.exp(x))
            x = x * 0.9 + 0.01 * total
        return total

    check_gradient(f, normal(301))


@pytest.mark.parametrize(
    ("x", "first", "second"),
    [([2, 0, 3], [0, 6, 0], [3, 5, 2]), ([0, 0, 3], [0, 0, 0], [3, 3, 0])],
)
def test_a_product_with_zeros(x, first, second):
    gradient, x = lg.grad(lambda x: np.prod(x)), np.array(x, float)
    assert list(gradient(x)) == first
    assert list(lg.grad(lambda x: np.sum(gradient(x)))(x)) == second


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1, 1)])
def test_degenerate_shapes(shape):
    def f(x):
        for _ in range(2):
            x = x * x
        return np.sum(x)

    assert_same(lg.grad(f)(np.full(shape, 2.0)), np.full(shape, 32.0), strict=False)


def test_an_unused_argument_has_a_zero_gradient():
    found = lg.grad(lambda x, y: np.sum(y), (0, 1))(np.float32([1, 2]), np.ones(2))
    assert_same(found, (np.float32([0, 0]), np.ones(2)))


def generic(source, result, accesses, extents, body):
    """A function with one generic, which reduces the products of two accesses to `%x`."""
    rank = result.count("x")
    dimensions = "ijk"[: len(extents)]
    spaces = [*accesses, ", ".join(dimensions), ", ".join(dimensions[:rank])]
    maps = ", ".join(f"affine_map<({', '.join(dimensions)}) -> ({each})>" for each in spaces)
    kinds = ", ".join('"parallel"' if d < rank else '"reduction"' for d in range(len(extents)))
    box = f"tensor<{'x'.join(map(str, extents))}xf64>"
    elements = "".join(f"%a{k}: f64, " for k in range(len(accesses)))
    text = f"""func.func @f(%x: tensor<{source}>, %start: tensor<{result}>) -> tensor<{result}> {{
      %box = tensor.empty() : {box}
      %y = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
          ins({"%x, " * len(accesses)}%box : {f"tensor<{source}>, " * len(accesses)}{box})
          outs(%start : tensor<{result}>) {{
        ^bb0({elements}%unused: f64, %total: f64):
          %term = arith.mulf %a0, %a1 : f64
          %next = {body} %total, %term : f64
          linalg.yield %next : f64
      }} -> tensor<{result}>
      return %y : tensor<{result}>
    }}"""
    return lg.from_mlir(text, "f")


@pytest.mark.parametrize(
    ("source", "result", "accesses", "extents", "combiner"),
    [
        ("9xf64", "4xf64", ["2 * i + j", "j + 1"], [4, 3], "arith.addf"),
        ("9xf64", "3xf64", ["i - j + 4", "8 - 2 * j"], [3, 5], "arith.addf"),
        ("9xf64", "3xf64", ["2 * i + j", "3"], [3, 3], "arith.maximumf"),
        ("3x5xf64", "3xf64", ["i, i + j", "j, 2 * j"], [3, 3], "arith.mulf"),
        ("4x4xf64", "f64", ["i, i", "2, 3 - i"], [4], "arith.addf"),
        ("6x3xf64", "2x2xf64", ["i + j + k, k", "k + 1, i + 1"], [2, 2, 3], "arith.minimumf"),
    ],
)
def test_windows_diagonals_and_reductions_with_a_start(source, result, accesses, extents, combiner):
    f = generic(source, result, accesses, extents, combiner)
    arrays = tuple(normal(*map(int, type_.split("x")[:-1])) for type_ in (source, result))
    check_gradient(lambda pair: np.sum(f(*pair) ** 2), arrays)
    check_reverse(lambda x: np.sum(f(x, arrays[1]) ** 2), arrays[0])
