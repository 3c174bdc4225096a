"""diff.foreign, from built IR. This module's functions are the resolvers."""

import sys

import numpy as np
import pytest

import loopgrad as lg
from helpers.built_functions import compiled, text_of
from helpers.oracle import normal
from loopgrad.dtypes import BOOL, F32, F64, I32, INDEX
from loopgrad.ir import control, tensor
from loopgrad.ir.diff import foreign
from loopgrad.runtime.foreign import MUTE, Native

HERE = "loopgrad.runtime.foreign.testing"
seen = []


@pytest.fixture(autouse=True)
def resolvers(monkeypatch):
    monkeypatch.setitem(sys.modules, HERE, sys.modules[__name__])


def scaling(offset):
    def run(x, factor, accumulated, fresh):
        accumulated += x * factor + offset
        fresh[...] = np.argsort(x)
        return x.sum(), x.size, factor > 0

    return run


def recording():
    return lambda *values: seen.append(values)


def failing():
    return lambda x: 1 / int(x)


def unregistered():
    return Native("there is none")


def steps(b, x, factor, count):
    def step(_, carried):
        outs = [carried[0], tensor.empty(b, tensor.extents(b, x), I32)]
        given = f"{HERE}:scaling", [x, factor], outs, [F32, INDEX, BOOL]
        return foreign.call(b, *given, config=[0.5])

    blanks = [b.constant(0, each) for each in (F32, INDEX, BOOL)]
    order = tensor.empty(b, tensor.extents(b, x), I32)
    return control.loop(b, (0, count, 1), [x, order, *blanks], step)


def check_steps(function, x):
    before = x.copy()
    total, order, *scalars = function(x, 2.0, 3)
    np.testing.assert_array_equal(x, before)
    np.testing.assert_allclose(total, 7 * x + 1.5)
    np.testing.assert_array_equal(order, np.argsort(x))
    assert scalars == [np.float32(x.sum()), x.size, True]


@pytest.mark.parametrize(("size", "dynamic"), [(5, False), (500, False), (0, True), (7, True)])
def test_a_call_updates_its_outs_and_gives_scalars(size, dynamic):
    x = normal(size)
    check_steps(compiled(steps, x, 2.0, 3, dynamic=dynamic), x)


@pytest.mark.slow
def test_a_device_calls_through_its_host(accelerator):
    x = normal(50, dtype=np.float32)
    function = lg.from_mlir(text_of(steps, x, 2.0, 3), "built")
    total, order, _, size, _ = lg.jit(function, target=accelerator)(x, 2.0, 3)
    np.testing.assert_allclose(total, 7 * x + 1.5, atol=1e-5)
    assert (list(order), size) == (list(np.argsort(x)), 50)


def test_an_artifact_finds_the_function_by_its_name(tmp_path):
    x = normal(5)
    compiled(steps, x, 2.0, 3).export(tmp_path / "steps.lg", x, 2.0, 3)
    check_steps(lg.runtime.load(tmp_path / "steps.lg"), x)


def test_a_batch_runs_in_a_loop_and_a_profile_counts_the_calls():
    xs = normal(4, 5)
    batched = lg.vmap(compiled(steps, xs[0], 2.0, 3), in_axes=(0, None, None))
    profile = batched.profile(xs, 2.0, 3)
    np.testing.assert_allclose(profile.result[0], 7 * xs + 1.5)
    assert [each.calls for each in profile.kernels if each.extents == "foreign call"] == [12]


def test_muted_output_is_skipped():
    def build(b, x):
        for change in (0, 2, -1, -1):
            foreign.call(b, MUTE, [b.index.value(change)], effect="state")
            foreign.call(b, f"{HERE}:recording", [x, b.index.value(change)], effect="output")
        return x

    seen.clear()
    compiled(build, 1.5)(1.5)
    assert seen == [(1.5, 0), (1.5, -1)]


def calling(target, **options):
    return compiled(lambda b, x: foreign.call(b, target, [x], [], [F64], **options), 1.0)


def test_an_exception_passes_through():
    with pytest.raises(ZeroDivisionError):
        calling(f"{HERE}:failing")(0.0)


def test_a_missing_function_is_an_error():
    for target in (f"{HERE}.none:f", f"{HERE}:normal"):
        with pytest.raises(lg.Error, match="is missing"):
            calling(target)(1.0)
    with pytest.raises(ValueError, match="no native function"):
        calling(f"{HERE}:unregistered")(1.0)


def test_ir_cannot_name_other_functions():
    with pytest.raises(lg.Error, match="'math:sqrt' is not a callback"):
        calling("math:sqrt")(1.0)
    expression = [["float64"], [["global", "math:pi"], 1, 0, [], []]]
    with pytest.raises(lg.Error, match="cannot use `math:pi`"):
        calling("loopgrad.runtime.foreign.expressions:evaluate", config=[expression])(1.0)


def test_a_check_cannot_pass_for_a_call():
    text = """func.func @f(%holds: i1) {
        cf.assert %holds, "foreign call: no"
        return
    }"""
    with pytest.raises(AssertionError, match=r"^foreign call: no"):
        lg.from_mlir(text, "f")(False)


def test_a_derivative_is_refused():
    with pytest.raises(lg.CompileError, match="it has none") as caught:
        lg.grad(calling(f"{HERE}:failing", refusal="it has none\nadd a rule"))(1.0)
    assert caught.value.hint == "add a rule"
