"""Every op has a derivative rule or is declared, and one that has neither is an error."""

import importlib
import inspect

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same
from loopgrad.autodiff import dispatch
from loopgrad.autodiff.composites import COMPOSITES, load_rules
from loopgrad.autodiff.expander import EXPANSIONS
from loopgrad.autodiff.rules import RULES
from loopgrad.autodiff.transpose import TRANSPOSES
from loopgrad.driver import pipeline  # noqa: F401  Its passes register the commonest composites.
from loopgrad.ir import traits
from loopgrad.ir.traits import Batching, Derivative, Traits
from loopgrad.transforms import normalize

load_rules()

X = np.array([0.5, 1.5, 2.5])

# `--normalize` lets these through, and it is an error to differentiate them.
WITHOUT_A_DERIVATIVE = {
    "arith.bitcast",
    "arith.scaling_extf",
    "arith.scaling_truncf",
    "diff.foreign",
    "diff.invoke",
    "diff.restore",
    "diff.save",
    "sched.kernel",
}
# `--normalize` refuses these, since they have two results, or inlines their regions.
NOT_IN_NORMAL_FORM = {
    "arith.addui_extended",
    "arith.mulsi_extended",
    "arith.mului_extended",
    "math.sincos",
    "tensor.yield",
}


def ops_of(module):
    classes = vars(importlib.import_module(module)).values()
    return {each.OPERATION_NAME for each in classes if hasattr(each, "OPERATION_NAME")}


def normal_form():
    """All that the frontend builds is in normal form too."""
    whole = "mlir.dialects.arith", "mlir.dialects.math", "loopgrad.ir.dialects.diff"
    names = {name for module in whole for name in ops_of(module)} | set(normalize._KEPT)
    return (names | {"linalg.generic"}) - set(normalize._EXPANSIONS) - NOT_IN_NORMAL_FORM


def test_every_op_of_the_normal_form_has_a_rule_or_is_declared():
    uncovered = {name for name in normal_form() if not dispatch.is_covered(name)}
    assert uncovered == WITHOUT_A_DERIVATIVE


def test_the_table_agrees_with_the_rules():
    def declared(derivative):
        return {name for name, row in traits.TABLE.items() if row.derivative is derivative}

    assert declared(Derivative.EXPANDED) == EXPANSIONS.keys()
    assert declared(Derivative.LINEAR) - RULES.keys() == TRANSPOSES.keys() - {"linalg.generic"}
    assert declared(Derivative.PIECEWISE_LINEAR) <= RULES.keys()
    assert not any(rule for name in declared(Derivative.ZERO) for rule in RULES.get(name, ()))
    assert COMPOSITES.keys().isdisjoint({*RULES, *EXPANSIONS})


def along_sine(x):
    return np.sum(np.sin(x))


MODES = {
    "forward": lambda f: lg.jvp(f, (X,), (X,)),
    "reverse": lambda f: lg.grad(f)(X),
    "budget": lambda f: lg.grad(f, memory="1MB")(X),
    "unrolled Taylor": lambda f: lg.taylor(f, X, 3),
    "looped Taylor": lambda f: lg.taylor(f, X, 9),
    "vmap of grad": lambda f: lg.vmap(lg.grad(f))(np.stack([X, X])),
    "grad of vmap": lambda f: lg.grad(lambda xs: np.sum(lg.vmap(f)(xs)))(np.stack([X, X])),
}


def assert_points_at(error, function):
    assert error.trace[-1].file == __file__
    assert error.trace[-1].line == inspect.getsourcelines(function)[1] + 1


@pytest.mark.parametrize("mode", MODES)
def test_arithmetic_without_a_rule_is_an_error_at_its_line(monkeypatch, mode):
    monkeypatch.delitem(RULES, "math.sin")
    with pytest.raises(lg.CompileError, match=r"'math\.sin' has no derivative rule") as caught:
        MODES[mode](along_sine)
    assert_points_at(caught.value, along_sine)


@pytest.mark.parametrize("mode", MODES)
def test_an_op_is_not_taken_for_linear(monkeypatch, mode):
    monkeypatch.delitem(traits.TABLE, "tensor.extract")

    def first(x):
        return x[0] * 2.0

    with pytest.raises(lg.CompileError, match=r"'tensor\.extract' has no derivative") as caught:
        MODES[mode](first)
    assert_points_at(caught.value, first)


def test_careful_code_needs_a_rule_too(monkeypatch):
    def masked(x):
        return np.sum(np.where(x > 0, np.sqrt(x), 0.0))

    gradient = lg.grad(masked)
    assert_same(gradient(X), 0.5 / np.sqrt(X))
    monkeypatch.delitem(RULES, "math.sqrt")
    with pytest.raises(lg.CompileError, match=r"'math\.sqrt' has no derivative rule") as caught:
        gradient(X - 1)
    assert_points_at(caught.value, masked)


def test_a_linear_op_needs_a_transpose_for_reverse_mode(monkeypatch):
    monkeypatch.delitem(TRANSPOSES, "tensor.extract")

    def last(x):
        return x[2] * 3.0

    assert lg.jvp(last, (X,), (X,))[1] == 7.5
    with pytest.raises(lg.CompileError, match="no derivative rule for reverse mode") as caught:
        lg.grad(last)(X)
    assert_points_at(caught.value, last)


def test_an_inactive_op_needs_no_rule(monkeypatch):
    monkeypatch.delitem(RULES, "math.sin")
    assert_same(lg.grad(lambda x, w: np.sum(x * np.sin(w)))(X, X), np.sin(X))


def test_vmap_loops_over_an_op_that_claims_nothing(monkeypatch):
    monkeypatch.delitem(traits.TABLE, "tensor.extract")
    xs = np.stack([X, -X])
    assert_same(lg.vmap(lambda x: x[1] + 4.0)(xs), xs[:, 1] + 4)


def test_vmap_needs_the_rule_that_an_op_claims(monkeypatch):
    monkeypatch.setitem(traits.TABLE, "math.sin", Traits(batching=Batching.BY_RULE))
    with pytest.raises(lg.CompileError, match=r"'math\.sin' has no rule for vmap") as caught:
        lg.vmap(along_sine)(X)
    assert_points_at(caught.value, along_sine)
