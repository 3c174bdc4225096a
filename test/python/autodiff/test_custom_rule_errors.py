"""What custom_jvp and custom_vjp refuse."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.frontend_checks import marked_line, refused

X = np.arange(1.0, 4.0)


def with_jvp(rule):
    f = lg.custom_jvp(lambda x: x * x)
    f.defjvp(rule)
    return lg.grad(lambda x: np.sum(f(x)))


def with_vjp(fwd=lambda x: (x * x, x), bwd=lambda x, g: (g,)):
    f = lg.custom_vjp(lambda x: x * x)
    f.defvjp(fwd, bwd)
    return lg.grad(lambda x: np.sum(f(x)))


def assert_blames(rule, gradient, match):
    with pytest.raises(lg.CompileError, match=match) as caught:
        gradient(X)
    assert (caught.value.filename, caught.value.lineno) == (__file__, rule.__code__.co_firstlineno)
    assert caught.value.hint


@pytest.mark.parametrize(
    ("rule", "match"),
    [
        (lambda p, t: t[0], "must return a pair, not an array"),
        (lambda p, t: (p[0], t[0][:2]), r"tangent .* has shape \(2,\), but must have \(3,\)"),
        (lambda p, t: (p[0][0], t[0]), r"value .* has shape \(\), but must have \(3,\)"),
        (lambda p, t: (p[0], t), "is a tuple of 1, but must be an array"),
        (lambda p, t: (p[0], t[0].astype(np.float32)), "has type float32, but must have float64"),
        (lambda p: p, "too many positional"),
        (lambda p, t: (p[0], t[0] * t[0]), "not linear"),
        (lambda p, t: (p[0], p[0] / t[0]), "not linear"),
        (lambda p, t: (p[0], np.clip(t[0], -1, 1)), "not linear"),
        (lambda p, t: (p[0], t[0] * np.max(t[0])), "not linear"),
        (lambda p, t: (p[0], t[0] if t[0][0] > 0 else -t[0]), "not linear"),
        (lambda p, t: (p[0], lg.stop_gradient(t[0])), "not linear"),
    ],
)
def test_bad_jvp_rules(rule, match):
    assert_blames(rule, with_jvp(rule), match)


@pytest.mark.parametrize(
    ("bwd", "match"),
    [
        (lambda x, g: g, "must return a tuple of 1"),
        (lambda x, g: (g, g), "not a tuple of 2"),
        (lambda x, g: (np.sum(g),), r"argument 0 has shape \(\), but must have \(3,\)"),
        (lambda x, g: (g > 0,), "has type bool"),
        (lambda x, g: ({"x": g},), "is a dict"),
        (lambda x, g: (np.fft.fft(g),), "not supported"),
    ],
)
def test_bad_bwd_rules(bwd, match):
    assert_blames(bwd, with_vjp(bwd=bwd), match)


@pytest.mark.parametrize(
    ("fwd", "match"),
    [
        (lambda x: x, "must return a pair"),
        (lambda x: (None, x), "is None, but must be an array"),
        (lambda x: ((x,)[1], x), "always raises"),
    ],
)
def test_bad_fwd_rules(fwd, match):
    assert_blames(fwd, with_vjp(fwd=fwd), match)


def test_a_shape_is_checked_at_run_time_if_it_must_be():
    gradient = with_vjp(bwd=lambda x, g: (g[: int(x[0])],))
    assert list(gradient(X + 2)) == [1, 1, 1]
    with pytest.raises(ValueError, match="cotangent of argument 0 has shape"):
        gradient(X)


@pytest.mark.parametrize("rule", [lambda p, t: (p[0], t[0] + 1), lambda p, t: (p[0], 2 * p[0])])
def test_a_constant_term(rule):
    with pytest.raises(ValueError, match="not linear"):
        with_jvp(rule)(X)


def test_a_constant_term_that_is_overwritten():
    def rule(primals, tangents):
        out = primals[0].copy()
        for i in range(len(out)):
            out[i] = 2 * tangents[0][i]
        return primals[0], out

    assert list(with_jvp(rule)(X)) == [2, 2, 2]


def test_a_tangent_that_ends_a_loop_is_for_forward_mode_only():
    def rule(primals, tangents):
        total, term = 0.0, tangents[0]
        while abs(term) > 1e-12:  # here
            total, term = total + term, term / 2
        return primals[0], total

    f = lg.custom_jvp(lambda x: x)
    f.defjvp(rule)
    assert lg.jvp(f, (1.0,), (1.0,))[1] == pytest.approx(2)
    with pytest.raises(lg.CompileError, match="not linear") as caught:
        lg.grad(f)(1.0)
    assert caught.value.lineno == marked_line(rule)


def test_a_rule_raises_only_when_it_runs():
    def backward(x, g):
        raise NotImplementedError("no derivative")

    f = lg.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), backward)
    gradient = lg.grad(lambda x: f(x) if x > 0 else x * f(2.0))
    assert gradient(-1.0) == 2
    with pytest.raises(NotImplementedError, match="no derivative"):
        gradient(1.0)


def test_a_rule_that_no_derivative_reaches_may_be_missing_or_broken():
    missing, broken = lg.custom_vjp(lambda x: x + 1), lg.custom_jvp(lambda x: x + 1)
    broken.defjvp(lambda p, t: open("rule"))

    def run(x, w):
        for _ in range(3):
            x = x * missing(w) * broken(w) + lg.stop_gradient(broken(x))  # here
        return x

    assert lg.jit(run)(1.0, 1.0) == run(1.0, 1.0)
    assert lg.grad(run)(1.0, 1.0) == 64

    def uses(x):
        return missing(x)  # here

    refused(uses, 1.0, match="has no rule", transform=lg.grad)


def test_forward_mode_needs_custom_jvp():
    f = lg.custom_vjp(np.sin)
    f.defvjp(lambda x: (np.sin(x), x), lambda x, g: (g * np.cos(x),))

    def run(x):
        return 2 * f(x)  # here

    refused(run, 1.0, match="forward mode", transform=lambda f: lambda x: lg.jvp(f, (x,), (x,)))
    assert lg.jvp(lg.grad(run), (1.0,), (1.0,))[1] == pytest.approx(-2 * np.sin(1))


def test_a_differentiated_closure():
    def with_jvp(w):
        f = lg.custom_jvp(lambda x: x * w)
        f.defjvps(lambda t, y, x: t * w)
        return f(2.0)  # here

    def with_vjp(w):
        f = lg.custom_vjp(lambda g, x: g(x), nondiff_argnums=(0,))
        f.defvjp(lambda g, x: (g(x), None), lambda g, _, ct: (ct,))
        return f(lambda x: x * w, w)  # here

    for run in with_jvp, with_vjp:
        refused(run, 1.0, match="closure", transform=lg.grad)


def test_a_rule_that_needs_itself():
    f = lg.custom_jvp(np.sin)
    f.defjvp(lambda p, t: lg.jvp(f, p, t))
    with pytest.raises(lg.CompileError, match="differentiates its own function"):
        lg.grad(f)(1.0)


def test_a_rule_that_depends_on_the_path():
    def run(x):
        f = lg.custom_jvp(lambda x: x)
        if x > 0:
            f.defjvps(lambda t, y, x: t)  # here
        return f(x)

    refused(run, 1.0, match="run-time loop or branch", transform=lg.grad)


def test_bad_definitions():
    f = lg.custom_jvp(lambda x, y: x * y)
    f.defjvps(lambda t, value, x, y: t * y)
    with pytest.raises(lg.CompileError, match="1 rules, but the call has 2"):
        lg.grad(f)(1.0, 2.0)
    with pytest.raises(lg.CompileError, match="no such positional argument"):
        lg.grad(lg.custom_vjp(lambda x: x, nondiff_argnums=(1,)))(1.0)
    for define in (
        lambda: lg.custom_vjp(3),
        lambda: lg.custom_vjp(np.sin, nondiff_argnums=0),
        lambda: f.defjvp(None),
        lambda: lg.custom_jvp(np.add, (0,)).defjvps(None),
    ):
        with pytest.raises(TypeError):
            define()
