"""The reasons that an ONNX model gives for compiling again."""

import gc
import logging
import weakref

import numpy as np

import loopgrad as lg
from helpers.onnx_models import parsed
from loopgrad import onnx_backend

_MODEL = "(float[n] x) => (float[n] y) <float[1] gain = {2}> { y = Mul(x, gain) }"


def test_a_new_shape_and_a_replaced_initializer(caplog):
    caplog.set_level(logging.INFO, "loopgrad")
    function, session = lg.from_onnx(parsed(_MODEL)), onnx_backend.prepare(parsed(_MODEL))
    for n in (2, 3):
        function(x := np.ones(n, np.float32))
        session.run([x])
    session.run({"x": x, "gain": np.ones(1, np.float32)})
    change = "the argument `x` changed shape from (2,) to (3,) [shape]"
    assert caplog.messages == [
        f"Compiling the ONNX model again: {change}",
        f"Compiling Mul (<onnx>:1) again: {change}",
        "Compiling the ONNX model again: the call replaces the initializers `gain` [constant]",
    ]


def test_a_model_s_code_lasts_as_long_as_the_model(monkeypatch):
    function, x = lg.from_onnx(parsed(_MODEL)), np.ones(2, np.float32)
    lg.jvp(function, (x,), (x,))
    monkeypatch.setattr("loopgrad.driver.compiler.specialize", None)
    assert lg.jvp(function, (x,), (x,))[1].tolist() == [2, 2]
    model = weakref.ref(function._program.function)
    del function
    gc.collect()
    assert model() is None
