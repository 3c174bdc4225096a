"""The native functions that sort and search, with each instruction set that this machine has."""

import numpy as np
import pytest

from loopgrad.errors import Error
from loopgrad.runtime import _native
from loopgrad.runtime.foreign.ordering import KEY_TYPES, NARROW_KEY_TYPES, routine

pytestmark = pytest.mark.parametrize("width", [16, 32, 64])

LENGTHS = [*range(20), 31, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257, 300, 513, 1111]
SHAPES = [*((3, n) for n in LENGTHS), (0, 5), (700, 9), (1, 40_001)]


def call(name, width, inputs, shape, dtype, threads=3):
    """The output, which stands between two margins that must not be written."""
    memory = np.full(np.prod(shape) + 64, 77, dtype)
    out = memory[32:-32].reshape(shape)
    frame = np.array([n for x in (*inputs, out) for n in (x.ctypes.data, *x.shape)], np.int64)
    keys = KEY_TYPES[0] if name == "nonzero" else inputs[0].dtype.name
    assert _native.call_native(*routine(name, keys, width), frame, threads) is None
    assert (memory[:32] == 77).all() and (memory[-32:] == 77).all()
    return out


def samples(dtype):
    rng = np.random.default_rng(0)
    is_float = np.dtype(dtype).kind == "f"
    limits = (np.finfo if is_float else np.iinfo)(dtype)
    special = [limits.min, limits.max, 0, 1, *[-0.0, np.inf, -np.inf, np.nan, -np.nan] * is_float]
    special = np.array(special, dtype)
    for shape in SHAPES:
        plain = (rng.normal(size=shape) * 1e6).astype(dtype)
        yield plain
        yield np.sort(plain)[:, ::-1].copy()
        yield rng.integers(0, 3, shape).astype(dtype)
        yield np.where(rng.random(shape) < 0.3, rng.choice(special, shape), plain)
        # Keys that differ only in their last bits, among some that are far away.
        close = (
            np.ones(shape, dtype).view(f"i{plain.itemsize}") + rng.integers(0, 99, shape)
        ).astype(f"i{plain.itemsize}")
        yield np.where(rng.random(shape) < 0.1, rng.choice(special[:2], shape), close.view(dtype))


@pytest.mark.parametrize("dtype", KEY_TYPES)
def test_sorts_are_stable_to_the_bit(dtype, width):
    for keys in samples(dtype):
        order = np.argsort(keys, stable=True)
        assert np.array_equal(call("argsort", width, [keys], keys.shape, np.int64), order)
        found = call("sort", width, [keys], keys.shape, dtype)
        assert found.tobytes() == np.take_along_axis(keys, order, 1).tobytes()


@pytest.mark.parametrize("dtype", KEY_TYPES)
def test_partitions_are_right_at_each_rank_and_lose_nothing(dtype, width):
    rng = np.random.default_rng(1)
    for keys in (keys for keys in samples(dtype) if keys.size):
        ranks = np.sort(rng.integers(0, keys.shape[1], (rng.choice([1, len(keys)]), 3)))
        order = np.argsort(keys, stable=True)
        places = call("argpartition", width, [keys, ranks], keys.shape, np.int64)
        found = call("partition", width, [keys, ranks], keys.shape, dtype)
        # Between one rank and the next, the order is open.
        parts = np.sum(np.sign(np.arange(keys.shape[1])[:, None] - ranks[:, None]), -1)
        parts = np.broadcast_to(parts, keys.shape)
        assert np.array_equal(*(np.sort(parts * keys.size + x) for x in (places, order)))
        tidied = np.take_along_axis(found, np.lexsort([found, parts]), 1)
        assert np.array_equal(tidied, np.sort(keys), equal_nan=True)
        assert np.array_equal(*(np.sort(x.view(f"i{x.itemsize}")) for x in (found, keys)))


@pytest.mark.parametrize("dtype", KEY_TYPES)
def test_the_first_extremum_or_nan_is_found(dtype, width):
    for keys in (keys for keys in samples(dtype) if keys.shape[1]):
        ending_in_nan = keys.copy()
        ending_in_nan[:, -1] = np.nan if keys.dtype.kind == "f" else 0
        for x in (keys, ending_in_nan):
            for name in ("argmax", "argmin"):
                found = call(name, width, [x], x.shape[:1], np.int64)
                assert np.array_equal(found, getattr(np, name)(x, 1))


@pytest.mark.parametrize("dtype", NARROW_KEY_TYPES)
def test_the_first_extremum_of_narrow_keys_is_found(dtype, width):
    rng = np.random.default_rng(width)
    for shape in (shape for shape in SHAPES if shape[1]):
        bits = rng.integers(0, 1 << 16, shape).astype(np.uint8 if dtype == "bool" else dtype)
        is_rare = rng.random(shape) < 2 / shape[1]
        for keys in (bits, bits // 3, bits * is_rare, np.where(is_rare, bits * 0, bits | 1)):
            for name in ("argmax", "argmin"):
                found = call(name, width, [keys.view(dtype)], shape[:1], np.int64)
                assert np.array_equal(found, getattr(np, name)(keys.astype(dtype), 1))


def test_nonzero_takes_any_byte_for_true(width):
    rng = np.random.default_rng(0)
    for length in LENGTHS:
        for share in (0, 0.02, 0.5, 1):
            mask = (rng.random(length) < share) * rng.choice(np.uint8([1, 2, 128, 255]), length)
            expected = np.flatnonzero(mask)
            assert np.array_equal(
                call("nonzero", width, [mask], expected.shape, np.int64), expected
            )


def test_only_these_functions_can_be_named(width):
    with pytest.raises(Error, match="'lapack' is missing"):
        routine("lapack", "float64", width)
