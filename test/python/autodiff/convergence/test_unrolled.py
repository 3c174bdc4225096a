"""Solvers whose steps are unrolled or recursive, started where the value has already converged."""

import numpy as np
import pytest

import loopgrad as lg

WEIGHTS = (1.0,) * 7


def step(x, a):
    return x - (x * x * x - a) / (3 * x * x)


def breaks(a):
    x = 2.0
    for weight in WEIGHTS:
        if abs(x * x * x - a) < 1e-13:
            break
        x += weight * (step(x, a) - x)
    return x


def returns_after_the_step(a):
    x = 2.0
    for weight in WEIGHTS:
        new = x + 0.999 * weight * (step(x, a) - x)
        if np.allclose(new, x, rtol=0, atol=1e-9):
            return new
        x = new
    raise RuntimeError("no convergence")


def counted(a, x):
    if abs(x * x * x - a) < 1e-13:
        return x, 0
    x, steps = counted(a, step(x, a))
    return x, steps + 1


def counts_on_the_way_back(a):
    return counted(a, 2.0 + 0 * lg.stop_gradient(a))[0]


def to_a_depth(a, x=2.0, depth=7):
    if depth == 0 or (x * x * x - a) ** 2 < 1e-26:
        return x
    return 1.0 * to_a_depth(a, step(x, a), depth - 1)


def twice(a):
    return (breaks(a) + breaks(a + 1e-300 * a)) / 2


SOLVERS = breaks, returns_after_the_step, counts_on_the_way_back, to_a_depth, twice


@pytest.mark.slow
@pytest.mark.parametrize("solve", SOLVERS, ids=lambda f: f.__name__)
def test_the_derivative_is_that_of_the_solution(solve):
    both = lg.value_and_grad(solve)
    forward = lg.jit(lambda a: lg.jvp(solve, (a,), (1.0,))[1])
    for a in (8.0, 8.5):
        value, slope = both(a)
        assert value == solve(a)
        np.testing.assert_allclose([slope, forward(a)], a ** (-2 / 3) / 3, rtol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("solve", [breaks, counts_on_the_way_back], ids=lambda f: f.__name__)
def test_higher_orders_and_batches(solve):
    np.testing.assert_allclose(lg.taylor(solve, 8.0, 3), [2, 1 / 12, -1 / 144, 5 / 3456], 1e-9)
    cubes = np.array([8.0, 9.0])
    np.testing.assert_allclose(lg.vmap(lg.grad(solve))(cubes), cubes ** (-2 / 3) / 3, 1e-7)


def test_counts_and_output_are_those_of_the_steps_taken(capsys):
    def solve(a):
        x, steps = 2.0, 0
        for _ in (1, 2, 3):
            print("step")
            if abs(x * x * x - a) < 1e-13:
                break
            x, steps = step(x, a), steps + 1
        return x, steps

    assert lg.grad(solve, has_aux=True)(8.0) == (pytest.approx(1 / 12), 0)
    assert capsys.readouterr().out == "step\n"


def test_a_search_through_items_keeps_its_derivative():
    def interpolate(x, height):
        above = below = 0.0
        for point in (0.0, 1.0, 3.0):
            if abs(x - point) < 1e-9:
                return height * point
            above, below = above + height * point / (x - point) ** 2, below + 1 / (x - point) ** 2
        return above / below

    assert lg.grad(interpolate, (0, 1))(1.0, 2.0) == (0, 1)


def test_an_event_keeps_its_derivative():
    def walk(x):
        for stride in (1.0, 1.0, 1.0, 1.0):
            x = x * 1.0 - stride
            if abs(x) < 1e-9:
                break
        return x * 3 + 1

    assert lg.value_and_grad(walk)(2.0) == (1, 3)


def test_a_hand_written_loop_with_its_step_in_the_second_region():
    root = lg.from_mlir(
        """
        func.func @root(%a: f64) -> f64 {
          %tol = arith.constant 1.0e-14 : f64
          %half = arith.constant 0.5 : f64
          %root = scf.while (%x = %a) : (f64) -> f64 {
            %square = arith.mulf %x, %x : f64
            %residual = arith.subf %square, %a : f64
            %size = math.absf %residual : f64
            %goes_on = arith.cmpf ogt, %size, %tol : f64
            scf.condition(%goes_on) %x : f64
          } do {
          ^bb0(%x: f64):
            %other = arith.divf %a, %x : f64
            %sum = arith.addf %x, %other : f64
            %next = arith.mulf %sum, %half : f64
            scf.yield %next : f64
          }
          return %root : f64
        }""",
        "root",
    )
    assert lg.grad(root)(1.0) == 0.5


def unrolled_bisection(a):
    low, high = 0.0, 4.0
    for _ in (1,) * 12:
        middle = (low + high) / 2
        if middle * middle > a:
            high = middle
        else:
            low = middle
    return low


def counted_halving(a, low, high):
    if high - low < 1e-10:
        return low, 0
    middle = (low + high) / 2
    if middle * middle > a:
        x, steps = counted_halving(a, low, middle)
    else:
        x, steps = counted_halving(a, middle, high)
    return x, steps + 1


def recursive_bisection(a):
    return counted_halving(a, 0.0, 2 * a)[0]


def unrolled_golden_section(a):
    low, high, share = 0.0, 4.0, 0.381966
    left, right = low + share * (high - low), high - share * (high - low)
    at_left, at_right = (left - a) ** 2, (right - a) ** 2
    for _ in (1,) * 10:
        if at_left < at_right:
            high, right, at_right = right, left, at_left
            left = low + share * (high - low)
            at_left = (left - a) ** 2
        else:
            low, left, at_left = left, right, at_right
            right = high - share * (high - low)
            at_right = (right - a) ** 2
    return (low + high) / 2


def unrolled_array_bisection(a):
    squares = a * np.arange(1.0, 4.0)
    low, high = np.zeros(3), 1 + squares
    for _ in (1,) * 8:
        middle = (low + high) / 2
        is_above = middle * middle > squares
        low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
    return low[1]


def unrolled_halved_steps(a):
    x = 0.0
    for step in tuple(2.0**-k for k in range(10)):
        if (x + step) ** 2 < a:
            x += step
    return x


def counted_thirds(a, low, high, left):
    if left == 0:
        return low, 0
    one, other = (2 * low + high) / 3, (low + 2 * high) / 3
    if (one - a) ** 2 < (other - a) ** 2:
        x, steps = counted_thirds(a, low, other, left - 1)
    else:
        x, steps = counted_thirds(a, one, high, left - 1)
    return x, steps + 1


def recursive_ternary_search(a):
    return counted_thirds(a, 0.0, 4.0, int(10 * a))[0]


def test_a_short_recursion_is_a_quantizer():
    quantized = lg.grad(lambda a, steps: a * counted_thirds(a, 0.0, 4.0, steps)[0])
    assert quantized(2.5, 7) == pytest.approx(counted_thirds(2.5, 0.0, 4.0, 7)[0])
    with pytest.raises(lg.ConvergenceError, match="narrows an interval"):
        quantized(2.5, 8)


@pytest.mark.parametrize(
    "solve",
    [
        unrolled_bisection,
        unrolled_array_bisection,
        unrolled_golden_section,
        unrolled_halved_steps,
        recursive_bisection,
        recursive_ternary_search,
    ],
)
def test_a_search_is_refused_unless_it_needs_no_derivative(solve):
    with pytest.raises(lg.ConvergenceError, match="narrows an interval"):
        lg.grad(solve)(2.0)
    assert lg.grad(lambda a: a * lg.stop_gradient(solve(a)))(2.0) == pytest.approx(solve(2.0))


def test_unrolled_choices_that_narrow_nothing_keep_their_derivative():
    def bounces(x, floor):
        v = 0.0
        for _ in (1,) * 12:
            x, v = (x + v, v - 0.13) if x + v > floor else (x, -0.5 * v)
        return x

    assert lg.grad(bounces, (0, 1))(1.0, 0.01) == (1, 0)
