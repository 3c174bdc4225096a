"""The table of element types, against NumPy's."""

import itertools
import pickle

import ml_dtypes
import numpy as np
import pytest

from loopgrad import dtypes
from loopgrad.dtypes import BF16, BOOL, F16, F32, I32, I64, INDEX, SUPPORTED

EVERY = (*SUPPORTED, INDEX)


def test_widths_and_limits_are_numpys():
    for element in EVERY:
        assert element.itemsize == element.numpy.itemsize
        assert element.kind == dtypes.kind_of(element.numpy)
        if element.is_integer:
            limits = np.iinfo(element.numpy)
            assert (element.lowest, element.highest) == (limits.min, limits.max)
        elif element.is_float:
            assert element.finfo.bits == element.bits
    assert (BOOL.lowest, BOOL.highest) == (0, 1)
    assert BF16.finfo.eps == ml_dtypes.finfo(ml_dtypes.bfloat16).eps


def test_there_is_one_object_for_each_type():
    for element in EVERY:
        assert dtypes.spelled(str(element)) is element.signless
        assert pickle.loads(pickle.dumps(element)) is element
    for element in SUPPORTED:
        assert dtypes.named(element.name) is dtypes.from_numpy(element.numpy) is element
    assert dtypes.named(INDEX.name) is I64


def test_a_type_that_is_not_in_the_table_is_opaque():
    pointer = dtypes.spelled("!llvm.ptr")
    assert pointer is dtypes.spelled("!llvm.ptr")
    assert not (pointer.is_supported or pointer.is_float or pointer.is_integer)


def test_only_supported_dtypes_in_native_byte_order_have_a_type():
    for dtype in (np.longdouble, np.complex64, np.dtype(np.float32).newbyteorder(), object):
        with pytest.raises(KeyError):
            dtypes.from_numpy(np.dtype(dtype))


def test_promotion_is_numpys():
    for one, other in itertools.product(set(SUPPORTED) - {BF16}, repeat=2):
        total = np.ones(1, one.numpy) * np.ones(1, other.numpy)
        assert dtypes.promote(one, other).numpy == total.dtype
    assert dtypes.promote(F16, 1.0) is F16
    assert dtypes.promote(I32, 1) is I32
    assert dtypes.promote(BF16, F32) is F32
