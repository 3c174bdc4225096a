"""`try`, `with` and `match`."""

import contextlib
import enum
import math
from dataclasses import dataclass

import numpy as np
import pytest

import loopgrad as lg
from helpers.frontend_checks import agrees, collector, refused
from helpers.oracle import check_gradient, normal

PROGRAMS = []
program = collector(PROGRAMS)


class Diverged(RuntimeError):
    pass


def advance(x, dt):
    x *= 1 + dt
    if np.max(np.abs(x)) > 3:
        raise Diverged("too large")
    return x[0]


@program
def checks_of_each_kind(x, n):
    log = [0.0]
    for k in range(-1, n):
        try:
            log.append(x[k])
            log.append(1 / (k - 1) + (math.sqrt(x[k]) if k else 2.0))
            assert k != 2
        except IndexError:
            log.append(-1.0)
            break
        except (ZeroDivisionError, ValueError):
            log.append(-2.0)
            continue
        except AssertionError:
            log.append(-3.0)
        else:
            log.append(x[0])
        finally:
            log[0] += 1
        log.append(x[1] * k)
    return log


@program
def an_exception_leaves_loops_and_calls(x, n):
    total, steps, y = 0.0, 0, x.copy()
    try:
        for _ in range(n):
            for k in range(2):
                total += advance(y, 0.3 + k * x[0] ** 2) * 2
                steps += 1
    except Diverged as error:
        return total, steps, y, str(error) == "too large"
    return -total, steps, y, False


class Stopped(Diverged):
    def __init__(self, step, state):
        super().__init__(f"at step {step}")
        self.step, self.state = step, state


@program
def a_handler_reads_what_an_exception_holds(x, n):
    try:
        try:
            for k in range(n):
                x = x * 1.5
                if k == 3:
                    raise Diverged(k, x[1])
                if x[0] > 1:
                    raise Stopped(k, x)
        except Stopped:
            x = x + 1
            raise
    except Stopped as error:
        return error.step * error.state[0] + x[0]
    except Diverged as error:
        return error.args[0] + error.args[1]
    return x[2]


@program
def a_step_is_retried(x, n):
    dt = 2.0**n
    while True:
        try:
            return advance(np.tanh(x), dt), dt
        except RuntimeError:
            dt /= 2


@program
def nested_handlers_raise_again(x, n):
    seen = 0
    try:
        try:
            seen += x[np.array([0, n])].sum() + 1 // n
        except LookupError:
            seen += 10
            if n == 4:
                raise
            raise ValueError("another") from None
        finally:
            seen += 100
    except ValueError:
        seen += 1000
    except Exception as error:
        seen += 5 if isinstance(error, IndexError) else 7
    return seen


@program
def an_uncaught_error_is_raised(x, n):
    try:
        return x[n] + 1 / n
    except IndexError:
        if n == 5:
            raise
        return {"a": 1.0}.get("b", x[1])


@program
def a_failed_factorization(x, n):
    a, jitter = np.outer(x, x) - 0.3 * n * np.eye(3), 0.01
    for _ in range(8):
        try:
            lower = np.linalg.cholesky(a + jitter * np.eye(3))
            break
        except np.linalg.LinAlgError:
            jitter *= 4
    return lower.sum(), jitter


@program
def a_loops_test_can_fail(x, n):
    k = 0
    try:
        while x[k] < n:
            k += 1
    except IndexError:
        k = -k
    return k


class Scaled:
    def __init__(self, array, *, forgives):
        self.array, self.forgives = array, forgives

    def __enter__(self):
        self.array *= 2
        return self.array

    def __exit__(self, kind, error, traceback):
        self.array += 1
        return self.forgives and kind is not None and issubclass(kind, IndexError)


@contextlib.contextmanager
def shifted(array, by):
    array += by
    try:
        yield array[0]
    except ZeroDivisionError:
        array[1] = 7.0
    finally:
        array -= 2 * by


@program
def context_managers(x, n):
    y, total = x.copy(), 0.0
    for k in range(n):
        with Scaled(y, forgives=True) as z, np.errstate(all="ignore"):
            if k == 1:
                continue
            total += z[k]
        with shifted(y, x[0]) as first:
            total += first + 1 / k
            if k == 4:
                break
        with contextlib.suppress(IndexError), Scaled(y, forgives=False):
            total += y[k + 1]
    return y, total


class Phase(enum.Enum):
    SOLID, LIQUID = 1, 2


@dataclass
class Point:
    x: float
    y: float


def describe(value):
    match value:
        case None | "nothing":
            return 0.0
        case Point(0, y) | Point(x=1, y=y):
            return y
        case Point(x, y) if x > y:
            return x - y
        case {"scale": scale, **others}:
            return scale * len(others)
        case [first, *middle, (last, _)]:
            return first + sum(middle) * last
        case float(number):
            return number
    return -1.0


@program
def patterns(x, n):
    phase = Phase.SOLID if n > 1 else Phase.LIQUID
    match n % 3, phase:
        case 0, _:
            factor = 1.0
        case (1 as rest, Phase.SOLID):
            factor = x[rest]
        case _:
            factor = x[2] ** 2
    factor *= {Phase.SOLID: x[0], Phase.LIQUID: 2.0}[phase] + phase.value
    values = [None, Point(n, x[0]), {"a": 1, "scale": x[1]}, [x[0], x[1], 2.0, (x[2], 0)], x[0], ()]
    return [factor * describe(value) for value in values]


@pytest.mark.parametrize("function", PROGRAMS)
def test_it_behaves_as_in_python(function):
    agrees(function, *((normal(3, seed=n), n) for n in range(6)))


@pytest.mark.slow
@pytest.mark.parametrize("function", [an_exception_leaves_loops_and_calls, context_managers])
def test_derivatives_follow_the_path_taken(function):
    def total(x):
        return sum([np.sum(part) for part in function(x, 5)[:2]])

    xs = normal(4, 3)
    check_gradient(total, xs[0])
    expected = [lg.grad(total)(x) for x in xs]
    np.testing.assert_allclose(lg.vmap(lg.grad(total))(xs), expected)
    np.testing.assert_allclose(lg.grad(total, memory="16KiB")(xs[1]), expected[1])


def test_a_solvers_own_error_is_caught():
    optimize = pytest.importorskip("scipy.optimize")

    def root(a):
        try:
            return optimize.brentq(lambda t: t * t - a, 0, 2)
        except ValueError:
            return 3 * a

    assert [*map(lg.grad(root), (1.0, 9.0))] == pytest.approx([0.5, 3])


def test_an_error_that_python_would_not_raise_is_not_caught():
    @lg.jit
    def function(x, n):
        try:
            return int(x) + n * n
        except OverflowError:
            return -1

    assert (function(1.0, 2), function(math.inf, 2)) == (5, -1)
    for args in (1e30, 2), (1.0, 2**40):
        with pytest.raises(OverflowError, match="64"):
            function(*args)


def test_a_check_under_a_derivative_says_that_it_is_not_caught():
    @lg.jit
    def function(x, n):
        try:
            return lg.grad(lambda y: y[n])(x)
        except IndexError:
            return x

    np.testing.assert_array_equal(function(np.ones(2), 1), [0, 1])
    with pytest.raises(IndexError, match="cannot catch this error here"):
        function(np.ones(2), 2)


def test_floating_point_errors_cannot_be_turned_on():
    def trapping(x):
        with np.errstate(over="raise"):  # here
            return np.exp(x)

    refused(trapping, 1.0, match="floating-point warnings")
