"""What authors of solvers and simulations write without thinking."""

import enum
import itertools

import numpy as np
import pytest

import loopgrad as lg
from helpers.frontend_checks import agrees
from helpers.oracle import check, check_gradient, normal


def test_extents_of_one_are_broadcast_at_run_time():
    def program(a, i, j):
        a[0, :j] += a[1, :i]
        return a[2, :i] * a[3, :j], a[np.arange(4)[:i], np.arange(4)[:j]]

    a = normal(4, 4)
    agrees(program, *[(a, i, j) for i, j in [(2, 2), (1, 3), (1, 0), (3, 1), (2, 3), (3, 3)]])


def test_gradient_through_a_broadcast_that_only_some_iterations_need():
    def loss(a):
        total = 0.0
        for i in range(4):
            total += (np.sin(a[i, : 1 + i % 2 * 3]) * a).sum() + (a[:i] * a[i : i + 1]).sum()
        return total

    a = normal(4, 4)
    (pulled,) = lg.vjp(loss, a)[1](1.0)
    np.testing.assert_allclose(pulled, check_gradient(loss, a))


def test_an_int_to_a_negated_power():
    def digits(x):
        k = 0
        while x * 10**-k > 1e-3:
            k += 1
        return k, sum(2**e + 2 ** (-e - 1) for e in range(-20, 0))

    check(digits, 2.0)


def test_next():
    def program(a, p):
        found = next((i for i in range(len(a) + 20) if a[i] > 0), -1)
        return found, next(iter(p.values())), next(v for v in a if v > 1)

    agrees(program, *[(np.array(a), {"w": 1.0}) for a in ([-1.0, 2], [0.5, 0.5], [-1.0, -1])])


def test_flat_indices():
    def program(a, k):
        a.flat[::4] += 1
        a.T.flat[k] = 7
        total = sum(a[point] * point[0] for point in np.ndindex(a.shape))
        total += sum(v * j for (_, j), v in np.ndenumerate(a))
        return total, a.flat[[1, -1]], [n * v for n, v in enumerate(a.T.flat)]

    agrees(program, *[(normal(2, 3), k) for k in (1, -2, 6)], strict=True)


def test_joining_by_subscript():
    check(lambda a: (np.r_[0.5, a, a[-1]], np.c_[a, np.c_[a, a]]), normal(3, dtype=np.float32))


def test_many_pairs_are_not_unrolled():
    def energy(x):
        return sum(abs(x[i] - x[j]) for i, j in itertools.combinations(range(len(x)), 2))

    check(energy, normal(80))


def test_a_window_of_history():
    def program(x):
        recent, firsts = [], []
        while abs(x).max() > 0.01:
            recent.append(x * 0.5)
            if len(recent) > 3:
                firsts.insert(-2, recent.pop(0)[0])
            x = x * 0.5 + 0.01 * recent[0]
        del firsts[1]
        return np.array(firsts) @ np.arange(len(firsts))

    check_gradient(program, normal(3))


def test_a_generator_sees_what_its_loop_does():
    def program(x):
        alive, total, j = np.ones(4, bool), 0.0, 7
        for n, k in ((i, j) for i in range(4) for j in range(i) if alive[i] and alive[j]):
            alive[k] = x[n] < x[k]
            total += x[k]
        for step in (v * total for v in x if v != x[1]):
            if step > 100:
                break
            total += step
        else:
            j += 1
        return alive, total, j

    agrees(program, (np.arange(4.0),), (np.arange(4.0) + 50,))


class Phase(enum.Enum):
    RISING = 1
    FALLING = 2


def test_an_enum_as_state():
    def program(x):
        phase, turns = Phase.RISING, 0
        for v in x:
            turns += (phase is Phase.RISING and v < 0) or (phase != Phase.RISING and v > 0)
            phase = Phase.RISING if v > 0 else Phase.FALLING
        return phase, turns

    for x in (normal(6), -normal(6)):
        assert lg.jit(program)(x) == program(x)


def test_sum_of_the_arrays_that_a_loop_appended():
    def mean(x):
        states = []
        while x.max() > 0.1:
            x = x / 2
            states.append(x)
        return sum(states)

    check(mean, np.arange(3.0))
    with pytest.raises(ValueError, match=r"np\.zeros"):
        lg.jit(mean)(np.zeros(3))


def test_endless_iterators():
    def alternating(x):
        terms = zip(x, itertools.cycle([1, -1]), itertools.repeat(x[0]), strict=False)
        return sum(v * sign + first for v, sign, first in terms), list(itertools.repeat(x[1], 2))

    check(alternating, normal(21))


def test_bincount_does_not_broadcast_weights():
    with pytest.raises(lg.CompileError, match="one weight"):
        lg.jit(np.bincount)(np.arange(3), np.ones(1))


class State(list):
    pass


@pytest.mark.parametrize(
    ("program", "hint"),
    [
        (lambda x: State(x).x, "make the object outside"),
        (lambda x: x + len(np.random.get_state()), "outside compiled code"),
        (lambda x: x.shpe, "did you mean `shape`"),
        (lambda x: x.shape(), r"without `\(\)`"),
        (lambda x: x ^ 2, r"written `\*\*`"),
        (lambda x: np.zeros(3, 3), "one tuple"),
        (lambda x: list(range(len(x) / 2)), "`//`"),
        (lambda x: np.concatenate(x, x), "in one list"),
        (lambda x: max(x, 0), "np.maximum"),
    ],
)
def test_hints_for_common_mistakes(program, hint):
    with pytest.raises(lg.CompileError, match=f"Hint: .*{hint}"):
        lg.jit(program)(np.ones(4))
