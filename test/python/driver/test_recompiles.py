"""Each recompile is logged with its reason, and no function changes how another compiles."""

import functools
import logging
import platform
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import numpy as np
import pytest

import loopgrad as lg
from loopgrad.driver import specialization
from loopgrad.driver.options import CompileOptions
from loopgrad.frontend.boundary.binder import Script
from loopgrad.staging.arguments import ArraySpec, Specified
from loopgrad.tuning.extraction import Program

SCALE = 2.0
BASELINE = "sse4.toml" if platform.machine() == "x86_64" else "neon.toml"


@pytest.fixture
def reasons(caplog):
    """A function that returns the recompiles since it was last called."""
    caplog.set_level(logging.INFO, "loopgrad")

    def take():
        found = [each.getMessage() for each in caplog.records if each.name == "loopgrad"]
        caplog.clear()
        return found

    return take


def line_of(function, offset=0):
    return f"{__file__}:{function.__code__.co_firstlineno + offset}"


def test_the_whole_message(reasons, caplog):
    def loss(x, params):
        return np.sum(x * params["w"])

    gradient = lg.grad(loss)
    gradient(np.ones(3), {"w": np.ones(3)})
    assert reasons() == []
    gradient(np.ones(4), {"w": np.ones(4, np.float32)})
    assert caplog.records[0].assumptions == ["shape", "dtype"]
    assert reasons() == [
        f"Compiling grad(loss) ({line_of(loss)}) again: "
        "the argument `x` changed shape from (3,) to (4,) [shape]; "
        "the argument `params['w']` changed dtype from float64 to float32 [dtype]"
    ]


def test_a_first_compile_is_logged_only_for_debugging(caplog):
    caplog.set_level(logging.DEBUG, "loopgrad")
    function = lambda x: x  # noqa: E731
    lg.jit(function)(1.0)
    assert [(x.levelname, x.getMessage()) for x in caplog.records] == [
        ("DEBUG", f"Compiling <lambda> ({line_of(function)}) for its first call")
    ]


SAME = np.ones(2)


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ((1.0,), (1,), "`a` changed type from float to int [type]"),
        ((1,), (2**70,), "`a` no longer fits in 64 bits [type]"),
        (("tanh",), ("relu",), "`a` changed from 'tanh' to 'relu' [constant]"),
        ((None,), (SAME,), "`a` changed from None to an array of shape (2,) [constant]"),
        ((np.sin,), (np.cos,), "`a` changed from sin to cos [constant]"),
        (([1.0],), ([1.0, 2.0],), "`a` changed length from 1 to 2 [structure]"),
        (({"u": 1},), ({"v": 1},), "`a` changed keys from ['u'] to ['v'] [structure]"),
        ((0, 1), (0, 1, 2), "number of positional arguments changed from 2 to 3 [structure]"),
        ((SAME, SAME), (SAME, np.ones(2)), "`rest[0]` is no longer the same object as the arg"),
    ],
)
def test_an_argument_changes(before, after, reason, reasons):
    function = lg.jit(lambda a, *rest: 0)
    specialization._shared_family.cache_clear()  # Each case makes the same lambda.
    function(*before), function(*after)
    (message,) = reasons()
    assert reason in message and ";" not in message


def test_globals_closure_variables_and_attributes(reasons, monkeypatch):
    config, shift = types.SimpleNamespace(rate=0.5), 1.0

    def step(x):
        y = x * SCALE
        return y * config.rate + shift

    compiled = lg.jit(step)
    compiled(1.0)
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    config.rate, shift = 0.25, 2.0
    assert compiled(1.0) == 2.75
    assert reasons()[0].partition("again: ")[2].split("; ") == [
        f"the global `SCALE` changed from 2.0 to 3.0, at {line_of(step, 1)} [constant]",
        f"the attribute `config.rate` changed from 0.5 to 0.25, at {line_of(step, 2)} [constant]",
        f"the closure variable `shift` changed from 1.0 to 2.0, at {line_of(step, 2)} [constant]",
    ]


def test_a_method(reasons):
    class Model:
        def apply(self, x):
            return x * getattr(self, "gain", 1.0)

    model = Model()
    compiled = lg.jit(model.apply)
    compiled(1.0)
    for model.gain in (2.0, 3.0):
        assert compiled(1.0) == model.gain
    first, second = reasons()
    assert "Compiling Model.apply" in first and "`self` now has the attribute `gain`" in first
    assert "the attribute `self.gain` changed from 2.0 to 3.0" in second


def test_an_argument_that_gives_a_shape(reasons):
    def ones(x, n):
        return np.ones(n) * x

    compiled = lg.jit(ones)
    compiled(1.0, 2), compiled(1.0, 3)
    assert reasons()[0].endswith(
        "the argument `n` changed from 2 to 3, and its value is needed when compiling, "
        f"at {line_of(ones, 1)} [constant]"
    )


def test_the_reason_is_the_smallest_difference(reasons):
    compiled = lg.jit(lambda x, mode: x)
    compiled(np.ones(2), "a"), compiled(np.ones(3), "a"), reasons()
    compiled(np.ones(2), "b")
    assert reasons()[0].endswith("again: the argument `mode` changed from 'a' to 'b' [constant]")


def test_an_option_and_the_environment(reasons, monkeypatch):
    def product(x, y):
        return x * y

    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", "1")
    lg.grad(product, 0)(2.0, 3.0), lg.grad(product, 1)(2.0, 3.0)
    assert "the option `argnums` changed from 0 to 1" in reasons()[0]
    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", "2")
    lg.grad(product, 1)(2.0, 3.0)
    assert reasons()[0].endswith("again: LOOPGRAD_NUM_THREADS changed from 1 to 2 [environment]")


def test_an_edited_hardware_description(reasons, tmp_path):
    def double(x):
        return x * 2

    text = (Path(lg.__file__).parent / "targets/cpu/descriptions" / BASELINE).read_text()
    (path := tmp_path / "chip.toml").write_text(text)
    lg.jit(double, target=path)(1.0), lg.jit(double, target=path)(1.0)
    assert reasons() == []
    path.write_text(text + "\n")
    lg.jit(double, target=path)(1.0)
    assert reasons()[0].endswith("the target's hardware description changed [environment]")


def test_evicted_code(reasons, monkeypatch):
    monkeypatch.setattr(specialization, "MAX_SPECIALIZATIONS", 1)
    compiled = lg.jit(lambda mode: 0)
    for mode in "aba":
        compiled(mode)
    assert ["most recently used" in each for each in reasons()] == [False, True]


def test_a_written_argument_is_also_another(reasons):
    def add(x, y):
        x += y

    compiled, x = lg.jit(add), np.ones(2)
    compiled(x, np.ones(2)), compiled(x, x)
    assert reasons()[0].endswith(
        "the argument `x` is written in place, and is now also the argument `y`, "
        f"at {line_of(add, 1)} [aliasing]"
    )


def test_a_layout(reasons):
    compiled, x = lg.jit(lambda table: table[1, 2]), np.ones((512, 512))
    compiled(x), compiled(x.T)
    assert "`table` changed from C order to strides of (1, 512) elements [layout]" in reasons()[0]


def test_a_nan_derivative(reasons):
    assert lg.grad(lambda x: np.where(x > 0, np.sqrt(x), 0.0))(-1.0) == 0
    assert reasons()[0].endswith("[no-nan-derivative]")


def test_tapes_that_outgrow_the_default_budget(reasons, monkeypatch):
    def relax(x, n):
        for _ in range(n):
            x = np.sin(x)
        return x.sum()

    monkeypatch.setenv("LOOPGRAD_MEMORY", "1MiB")
    lg.grad(relax)(np.ones(1000), 1000)
    assert "outgrew the default budget of 1" in reasons()[0]


def test_a_pinned_plan(reasons, empty_store):
    compiled, x = lg.jit(lambda x: np.sin(x)), np.ones(256)
    compiled(x)
    lg.pin(lg.kernels(compiled, x)[0], unroll=[3])
    compiled(x)
    assert reasons()[0].endswith("[stored-plans]")


def test_a_recursion(reasons):
    def factorial(n):
        return 1 if n < 2 else n * factorial(n - 1)

    compiled, limit = lg.jit(lambda n: 1.0 / factorial(n)), sys.getrecursionlimit()
    compiled(3), compiled(25)
    assert reasons()[0].endswith("[int64-recursion]")
    sys.setrecursionlimit(limit + 1)
    try:
        compiled(3)
    finally:
        sys.setrecursionlimit(limit)
    assert f"recursion limit changed from {limit} to {limit + 1}" in reasons()[0]


def add_window(x, k):
    return np.sum(x + x[:k])


def test_dynamic_broadcasting_is_learned_by_one_function_only(reasons):
    first, second = lg.jit(lambda x, k: add_window(x, k)), lg.jit(lambda x, k: -add_window(x, k))
    x = np.arange(3.0)
    before = second.lower(x, 3).text()
    assert second(x, 3) == -6 and first(x, 1) == 3
    assert reasons()[0].endswith(f"at {line_of(add_window, 1)} [no-dynamic-broadcast]")
    assert "UnitExtent" in before and "UnitExtent" not in first.lower(x, 3).text()
    assert second.lower(x, 3).text() == before
    assert second(x, 3) == -6 and reasons() == []


def test_the_tuner_sees_the_code_that_the_function_has_learned(reasons):
    def window(x, k):
        return add_window(x, k)

    def assumes_no_broadcast(k):
        return "UnitExtent" in Program(window, (x, k), CompileOptions.named("cpu")).code.text

    x = np.arange(3.0)
    assert assumes_no_broadcast(3) and not assumes_no_broadcast(1)
    assert reasons()[0].endswith("[no-dynamic-broadcast]")
    lg.jit(window)(x, 1)
    assert not assumes_no_broadcast(3)


def test_a_pullback_that_is_first_to_broadcast():
    @lg.custom_vjp
    def scaled(x, k):
        return x * 2

    scaled.defvjp(lambda x, k: (x * 2, (x, k)), lambda r, g: (g * r[0][: r[1]], None))
    x, settings = np.arange(2.0, 5.0), {"mode": "a"}
    _, pullback = lg.vjp(lambda x: scaled(x, int(x[0]) - 1) if settings["mode"] else x, x)
    x[0], settings["mode"] = 7, "b"
    with pytest.raises(lg.Error, match=r"call `lg\.vjp` again"):
        pullback(np.ones(3))
    settings["mode"] = "a"
    np.testing.assert_array_equal(pullback(np.ones(3))[0], [2, 2, 2])


def test_functions_that_share_code_keep_their_own_history(reasons):
    def times(function, factor):
        @functools.wraps(function)
        def wrapper(x):
            return function(x) * factor

        return wrapper

    square, cube = times(lambda x: x * x, 2.0), times(lambda x: x * x * x, 3.0)
    assert (lg.jit(square)(1.0), lg.jit(cube)(1.0), lg.grad(cube)(1.0)) == (2, 3, 9)
    assert [lg.vjp(f, 1.0)[1](1.0) for f in (square, cube)] == [(4,), (9,)]
    assert reasons() == []


def test_a_function_that_is_made_again_keeps_its_code(monkeypatch):
    def call():
        return lg.grad(lambda x: x * x)(3.0)

    call()
    monkeypatch.setattr("loopgrad.driver.compiler.specialize", None)
    assert call() == 6


def test_no_reason_is_worked_out_unless_it_is_logged(monkeypatch, caplog):
    monkeypatch.setattr(Script, "explain", None)
    caplog.set_level(logging.WARNING, "loopgrad")
    compiled = lg.jit(lambda mode: len(mode))
    assert (compiled("a"), compiled("bb")) == (1, 2)
    caplog.set_level(logging.DEBUG, "loopgrad")
    assert (compiled("a"), compiled("bb")) == (1, 2)
    assert caplog.records == []


def test_nothing_is_printed_and_nothing_need_be_imported_first(tmp_path):
    program = """
        import sys
        import numpy as np, loopgrad as lg

        def f(x):
            import ml_dtypes
            from scipy.special import logsumexp
            return logsumexp(x) + float(ml_dtypes.bfloat16(x[0]))

        assert not {"mlir", "ml_dtypes", "scipy.special"} & set(sys.modules)
        for n in (1, 2):
            assert np.isclose(lg.jit(f)(np.ones(n)), 2 + np.log(n))
    """
    (path := tmp_path / "program.py").write_text(textwrap.dedent(program))
    done = subprocess.run([sys.executable, path], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_symbolic_extents(reasons):
    def weighted(x, w):
        return np.sum(x * w[:, None], axis=0)

    spec = ArraySpec(("n", None)), ArraySpec(("n",))
    compiled = lg.Compiled(Specified(weighted, spec), "cpu")
    for n in (5, 1, 0, 200):
        x, w = np.arange(3.0 * n).reshape(n, 3), np.arange(float(n))
        np.testing.assert_array_equal(compiled(x, w), weighted(x, w))
    assert reasons() == []
    assert "cf.assert" not in compiled.lower(x, w).text()
    compiled(np.ones((2, 4)), np.ones(2))
    assert "`x` changed shape from (5, 3) to (2, 4)" in reasons()[0]
    with pytest.raises(TypeError, match="`w` has another extent `n` than the argument `x`"):
        compiled(np.ones((2, 4)), np.ones(3))
    with pytest.raises(TypeError, match="`x` must have 2 axes"):
        compiled(np.ones(2), np.ones(2))
