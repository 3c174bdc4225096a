"""What compiling does to its process, and programs that are compiled in several parts."""

import gc
import threading

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import check, check_gradient, normal
from helpers.processes import run, script
from loopgrad.ir import _compiler


def layers(x, w):
    """Its kernels differ in a constant, in an operand that repeats, or not at all."""
    for scale in (0.5, 0.25, 0.5, 0.125):
        y = np.tanh(x @ w) * scale
        z = np.cumsum(y, axis=0)
        x = np.concatenate([np.sin(y * y)[:15], np.sin(y * z)[15:]])
    return np.sum(x)


def test_equal_kernels_share_their_code_and_others_do_not(monkeypatch, empty_store):
    counts, library = [], _compiler.Library
    monkeypatch.setattr(_compiler, "Library", lambda x, y: counts.append(len(x)) or library(x, y))
    check_gradient(layers, normal(30, 40), normal(40, 40) / 6)
    assert min(counts) > 1
    text = lg.jit(layers).lower(normal(30, 40), normal(40, 40)).text("target")
    assert text.count("llvm.func internal @loopgrad.nest") < text.count("call @loopgrad.nest")


def test_kernels_that_differ_only_in_a_stride():
    def f(a, b, k):
        return [np.sin(x[k % 3, :, :20]) for x in (a, b)]

    check(f, normal(3, 30, 40), normal(3, 30, 50), 1)


def test_where_no_thread_can_start(monkeypatch, empty_store):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    check(layers, normal(31, 40), normal(40, 40) / 6)


def test_after_the_main_thread_has_ended(tmp_path):
    code = """
        def late():
            threading.main_thread().join()
            print(lg.grad(lambda x: x * x)(3.0))

        lg.jit(lambda x: x + 1)(1.0)
        threading.Thread(target=late).start()
    """
    assert run(script(tmp_path, code), LOOPGRAD_CACHE_DIR=str(tmp_path)) == ["6.0"]


@pytest.mark.parametrize("setting", [gc.enable, gc.disable])
def test_the_collector_is_left_as_it_was(setting):
    setting()
    try:
        with pytest.raises(lg.CompileError):
            lg.jit(lambda x: open(x))(1.0)
        assert gc.isenabled() == (setting is gc.enable)
    finally:
        gc.enable()


@pytest.mark.slow
def test_slow_imports_wait_until_they_are_needed(tmp_path):
    code = """
        lg.grad(lambda x: np.sum(x * x))(np.ones(3))
        slow = "loopgrad.driver.pipeline", "ml_dtypes", "mlir.dialects.linalg"
        print(*(name for name in slow if name in sys.modules))
        import ml_dtypes

        print(lg.jit(lambda x: ml_dtypes.bfloat16(x) * 2)(1.5))
    """
    command, cache = script(tmp_path, code), str(tmp_path)
    assert run(command, LOOPGRAD_CACHE_DIR=cache) == ["loopgrad.driver.pipeline", "3"]
    assert run(command, LOOPGRAD_CACHE_DIR=cache) == ["3"]


def test_a_long_program_calls_its_math_functions_out_of_line():
    def f(x):
        for shift in [0.01 * k for k in range(16)]:
            for scale in [1 + 0.01 * k for k in range(16)]:
                x = np.sin(x * scale) + np.tanh(shift * x)
        return x

    check(f, np.float64(0.3))
    assert "no_inline" in lg.jit(f).lower(np.float64(0.3)).text("target")
