"""Reverse mode through loops and branches: what is stored, where, and that the answer is right."""

import itertools
import math
import runpy
import textwrap

import numpy as np
import pytest

import loopgrad as lg
from helpers.differences import check_reverse
from helpers.oracle import assert_same, check_gradient, normal

# `{i}` is this level's counter, and `{outer}` that of the level around it.
HEADERS = {
    "for": "for {i} in range(3):",
    "for_n": "for {i} in range(1, n, 2):",
    "ragged": "for {i} in range({outer}, n):",
    "while": "{i} = 0\nwhile {i} < n and s < 5:\n    {i} += 1",
    "if": "{i} = {outer}\nif ({outer} + n) % 2 == 0:",
}


def nest(kinds, folder):
    """A function with these levels. Each updates a scalar and an array, around the next."""
    code = ""
    for depth, kind in reversed(list(enumerate(kinds, 1))):
        body = f"s = (s * v[1] + i{depth}) / (2 + s * s)\n{code}v = v * s / 2 + x\n"
        header = HEADERS[kind].format(i=f"i{depth}", outer=f"i{depth - 1}")
        code = f"{header}\n{textwrap.indent(body, '    ')}"
    code = f"s, v, i0 = x[0], x * 1, 0\n{code}return s * np.sum(v * v)\n"
    path = folder / "nest.py"
    path.write_text(f"import numpy as np\ndef f(x, n):\n{textwrap.indent(code, '    ')}")
    return runpy.run_path(str(path))["f"]


NESTS = [
    *itertools.product(HEADERS, repeat=2),
    *itertools.permutations(["for_n", "while", "if"]),
    ("for", "for_n", "for"),
    ("for", "if", "if"),
    ("while", "ragged", "while", "if"),
]


@pytest.mark.parametrize("kinds", NESTS, ids="-".join)
def test_every_nesting(kinds, tmp_path):
    f = nest(kinds, tmp_path)
    for n in (-2, 0, 1, 4, 5):
        check_reverse(f, normal(3), n)


def differentiated(f, *args):
    return lg.grad(f).lower(*args).text("differentiated")


@pytest.mark.parametrize(
    ("kinds", "has_tape"),
    [
        (["for"], False),
        (["for_n", "for_n"], False),
        (["if", "for"], False),
        (["while"], True),
        (["for", "ragged"], True),
        (["for", "if"], False),
        (["for", "if", "for"], True),
    ],
)
def test_a_box_of_counted_loops_needs_no_tape(kinds, has_tape, tmp_path):
    assert ("diff.tape" in differentiated(nest(kinds, tmp_path), normal(3), 4)) == has_tape


def test_a_linear_loop_stores_nothing():
    def f(x, weights):
        i = 0
        while i < 5:
            x, i = x * weights + 1, i + 1
        return np.sum(x)

    assert "diff.push" not in differentiated(f, normal(3), normal(3))


def test_what_follows_cheaply_from_a_stored_value_is_recomputed():
    def f(x):
        while x < 100:
            x = (x + 1) * (x + 2) * (x + 3) * (x + 4)
        return x

    assert differentiated(f, 0.1).count("diff.push") == 1


def test_the_size_of_the_code_does_not_depend_on_trip_counts():
    def f(x):
        y = x[0] * 1
        for i in range(len(x)):
            for j in range(len(x)):
                y = np.sin(y * x[i] + x[j])
        return np.sum(y)

    def second(x):
        return np.sum(lg.grad(f)(x) ** 2)

    for each in (f, second):
        few, many = (differentiated(each, normal(n, 2)).count("\n") for n in (7, 70_000))
        assert few == many


def test_only_the_branch_taken_is_run_or_differentiated():
    def f(xs, table):
        total = 0.0
        for x in xs:
            if x > 0:
                total += math.sqrt(x) + math.log(x) * table[int(x)]
            else:
                total += x * x if x < 0 else 3 * x
        return total

    xs, table = np.array([-50.0, 0.0, 1.0]), np.array([1.0, 2.0])
    assert_same(lg.grad(f)(xs, table), np.array([-100, 3, 2.5]))
    assert lg.jvp(lambda xs: f(xs, table), (xs,), (np.ones(3),))[1] == -94.5
    assert_same(lg.grad(lambda xs: np.sum(lg.grad(f)(xs, table)))(xs), np.array([2, 0, -2.25]))


def test_invariant_code_in_a_loop_that_does_not_run_has_no_derivative():
    def counted(x, n):
        total = x
        for _ in range(n):
            total = total + np.sqrt(x)
        return total

    def conditional(x, n):
        total = x
        while total < n:
            total = total + np.sqrt(x) + 1
        return total

    for f in (counted, conditional):
        assert lg.grad(f)(0.0, 0) == 1
        assert lg.grad(lg.grad(f))(0.0, 0) == 0


def test_the_test_of_a_while_loop_has_a_derivative_too():
    def f(x):
        y = x * 1
        while (norm := np.sum(y * y)) < 50:
            y = y * 1.1 + np.sin(norm) * 0.01
        return norm * y[0]

    check_gradient(f, normal(3))
    check_gradient(f, normal(3) * 100)


def test_entries_of_different_sizes_on_one_tape():
    def f(x, n):
        total = 0.0
        for i in range(0, n, 37):
            total = np.sin(total) + np.sum(np.tanh(np.exp(x[:i] * total))) / n
        return total

    check_gradient(f, normal(1500), 1500)


def test_a_reversed_loop_that_carries_an_array_of_dynamic_size():
    def f(x, n):
        y = x[:n].copy()
        for i in range(3, -1, -1):
            y[i : i + 1] *= np.sin(y[i - 1])
            y = y * x[i]
        return np.sum(y * y)

    check_gradient(f, normal(6), 5)


def test_checks_of_the_forward_run_stay_in_the_gradient():
    def f(x, n):
        total = 0.0
        for i in range(n):
            total += x[i]
        return total

    with pytest.raises(IndexError, match=r"total \+= x\[i\]"):
        lg.grad(f)(normal(3), 4)


def test_a_pullback_can_be_called_again():
    def f(x):
        while np.sum(x * x) < 30:
            x = x * 1.3 + np.sin(x)
        return x

    def inside(x):
        _, pullback = lg.vjp(f, x)
        return [pullback(np.ones(3) * k)[0] for k in (1, 2)]

    x = normal(3)
    expected = check_gradient(lambda x: np.sum(f(x)), x)
    assert_same(inside(x), [expected, 2 * expected])
    assert_same(lg.jit(inside)(x), [expected, 2 * expected])


def test_an_inner_loop_that_is_never_reached_can_have_a_zero_step():
    text = """func.func @f(%x: f64, %n: index, %step: index) -> f64 {
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %four = arith.constant 4 : index
      %y = scf.for %i = %zero to %n step %one iter_args(%a = %x) -> f64 {
        %z = scf.for %j = %one to %four step %step iter_args(%b = %a) -> f64 {
          %square = arith.mulf %b, %b : f64
          scf.yield %square : f64
        }
        scf.yield %z : f64
      }
      return %y : f64
    }"""
    gradient = lg.grad(lg.from_mlir(text, "f"))
    assert (gradient(2.0, 0, 0), gradient(2.0, 1, 2)) == (1, 32)


@pytest.mark.parametrize("threads", ["1", "3"])
def test_a_recurrent_network_in_both_types(threads, monkeypatch):
    def f(weights, xs):
        state, loss = np.zeros_like(xs[0]), 0.0
        for x in xs:
            state = np.tanh(state @ weights[0] + x @ weights[1])
            loss += np.mean(state * state)
        return loss

    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", threads)
    weights, xs = normal(2, 97, 97) / 10, normal(7, 31, 97)
    check_reverse(f, weights, xs)
    expected = lg.value_and_grad(f)(weights, xs)[1].astype(np.float32)
    assert_same(lg.grad(f)(weights.astype(np.float32), xs.astype(np.float32)), expected)
