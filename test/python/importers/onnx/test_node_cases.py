"""The onnx package's node cases. Each passes, or is refused by its operator's name."""

import functools
import warnings

import numpy as np
import onnx
import pytest

import loopgrad as lg
from loopgrad import onnx_backend

_PARTS = 16


@functools.cache
def _cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases()


def _operators(graph):
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            yield from _operators(attribute.g)


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def passes(case):
    operators = set(_operators(case.model.graph))
    for inputs, outputs in case.data_sets:
        try:
            found = onnx_backend.run_model(case.model, list(inputs))
        except lg.CompileError as error:
            assert any(f"{name} " in error.message for name in operators)
            assert error.__cause__ is None, "a lowering has failed, and has not refused"
            return False
        for ours, theirs in zip(found, map(_array, outputs), strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            if ours.dtype.kind in "bi":
                np.testing.assert_array_equal(ours, theirs)
            else:
                # As in ONNX's own runner, bfloat16 is allowed two units in the last place.
                rtol = max(case.rtol, 2**-6) if ours.dtype.name == "bfloat16" else case.rtol
                np.testing.assert_allclose(np.float64(ours), np.float64(theirs), rtol, case.atol)
    return True


@pytest.mark.timeout(600)
@pytest.mark.parametrize("part", range(_PARTS))
def test_node_cases(part):
    passed, wrong = 0, []
    for case in _cases()[part::_PARTS]:
        try:
            passed += passes(case)
        except Exception as error:
            wrong.append(f"{case.name}: {type(error).__name__}: {error} {error.__context__}")
    assert not wrong, "\n".join(wrong)
    assert passed * _PARTS >= 1400
