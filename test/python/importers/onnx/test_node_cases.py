"""The onnx package's node cases. Each passes, or is listed and refused by its operator's name."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest

import loopgrad as lg
from loopgrad import onnx_backend

pytestmark = pytest.mark.slow  # Making the cases takes seconds.

LIST = Path(__file__).with_name("refused_node_cases.txt")
REFUSED = {line for line in LIST.read_text().splitlines() if not line.startswith("#")}
_PARTS = 4


@pytest.fixture(scope="module")
def cases():
    """By name, so the cases of one operator are neighbours."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(collect_testcases(), key=lambda case: case.name)


def _operators(graph):
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            yield from _operators(attribute.g)


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def check_passes(case):
    for inputs, outputs in case.data_sets:
        found = onnx_backend.run_model(case.model, list(inputs), fallback=False)
        for ours, theirs in zip(found, map(_array, outputs), strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            if ours.dtype.kind in "bi":
                np.testing.assert_array_equal(ours, theirs)
            else:
                # As in ONNX's own runner, bfloat16 is allowed two units in the last place.
                rtol = max(case.rtol, 2**-6) if ours.dtype.name == "bfloat16" else case.rtol
                np.testing.assert_allclose(np.float64(ours), np.float64(theirs), rtol, case.atol)


def check_refused(case):
    try:
        check_passes(case)
    except lg.CompileError as error:
        assert any(f"{name} " in error.message for name in _operators(case.model.graph))
        assert error.__cause__ is None, "a lowering has failed, and has not refused"
    else:
        raise AssertionError(f"it passes now, so remove it from {LIST.name}")


def check_each(check, cases):
    """Report all the cases that fail, and not only the first."""
    wrong = []
    for case in cases:
        try:
            check(case)
        except Exception as error:
            wrong.append(f"{case.name}: {type(error).__name__}: {error} {error.__context__}")
    assert not wrong, "\n".join(wrong)


def test_each_listed_case_is_refused(cases):
    listed = [case for case in cases if case.name in REFUSED]
    assert {case.name for case in listed} == REFUSED
    check_each(check_refused, listed)


def test_every_other_case_is_accepted(cases):
    """This compiles nothing, so it needs no sample."""
    others = [case for case in cases if case.name not in REFUSED]
    assert len(others) >= 1713
    check_each(lambda case: onnx_backend.prepare(case.model, fallback=False), others)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("part", range(_PARTS))
def test_every_other_case_passes(part, cases, sample_size):
    others = [case for case in cases if case.name not in REFUSED]
    sample = others[:: len(others) // sample_size(570, len(others))]
    check_each(check_passes, sample[part::_PARTS])
