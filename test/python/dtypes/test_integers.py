"""Integers of 8 and 16 bits and unsigned ones, against NumPy, on every target."""

import itertools

import numpy as np
import pytest

import loopgrad as lg
from helpers.frontend_checks import agrees, refused
from helpers.oracle import assert_same, check, check_gradient, normal
from loopgrad import runtime

TYPES = np.uint8, np.uint64, np.int8, np.uint16, np.int16, np.uint32
BINARY = [
    getattr(np, name)
    for name in """
    add subtract multiply floor_divide remainder fmod maximum minimum fmax fmin left_shift
    right_shift bitwise_and bitwise_xor less less_equal greater greater_equal equal logical_and
    """.split()
]
UNARY = np.negative, np.absolute, np.sign, np.invert, np.square, np.bitwise_count, np.logical_not


def edges(dtype):
    limits = np.iinfo(dtype)
    numbers = [0, 1, 2, 7, limits.bits, -1, -3, limits.max // 2 + 1, limits.min, limits.max]
    return np.array([n % 2**64 for n in numbers], np.uint64).astype(dtype)


def pairs(first, second):
    return tuple(x.ravel() for x in np.meshgrid(edges(first), edges(second)))


def arithmetic(x, y):
    found = [f(x, y) for f in BINARY] + [f(x) for f in UNARY] + [x ** (y & 63), x // 7, x >> 3]
    casts = [x.astype(dtype) for dtype in (np.int8, np.uint16, np.int32, np.uint64, np.float32)]
    tests = [x < 300, x >= -1, x == 2**64 - 1, x > 2**63, x != 255]
    m, n = x.reshape(10, 10), y.reshape(10, 10)
    reduced = [m.sum(0), n.max(0), m.min(1, initial=9), n.argmax(0), m.argmin(1), m @ n]
    reduced += [m.max(1, where=n > 1, initial=1), x.max(), y[-1] // x[3], y[-1] > x[5]]
    return found, casts, tests, reduced, x.clip(-500, 100), x + edges(x.dtype.type).repeat(10)


def library(x, y):
    m, odd = x.reshape(10, 10), y | 1
    running = np.cumsum(x), np.maximum.accumulate(y), np.bitwise_xor.reduce(x), m.prod(1)
    ordered = np.sort(x), np.argsort(y, kind="stable"), np.searchsorted(np.sort(y), x), np.median(x)
    floats = x / odd, x * 0.5, x.mean(), m.std(0), np.sqrt(x & 63), np.modf(x & 63), np.frexp(x & 9)
    others = np.gcd(x, y), np.lcm(x, odd), np.diff(x), np.ptp(x), np.trace(m), np.divmod(x, y)
    picked = y[x & 63], y[x[3]], np.bincount(x.astype(np.uint8)), np.take(x, y & 7), x[: x[3]]
    return running, ordered, floats, others, picked, np.arange(9, 0, -2, x.dtype), max(x[5], x[3])


@pytest.fixture
def types(sample_size):
    return TYPES[: sample_size(2, len(TYPES))]


def test_arithmetic_wraps_as_numpys(types):
    for dtype in types:
        check(arithmetic, *pairs(dtype, dtype))


@pytest.mark.slow
def test_arithmetic_on_accelerators(accelerator, sample_size):
    for dtype in (np.int8, np.uint16, *TYPES[:2], *TYPES[4:])[: sample_size(2, len(TYPES))]:
        check(arithmetic, *pairs(dtype, dtype), target=accelerator)


@pytest.mark.slow
def test_library_functions(sample_size):
    for dtype in TYPES[: sample_size(1, len(TYPES))]:
        check(library, *pairs(dtype, dtype), rtol=1e-3)


def test_mixed_types_promote_as_numpys(sample_size):
    def mixed(cases):
        return [(x + y, x < y, x >= y, x == y, np.where(x > 1, x, y)) for x, y in cases]

    first = [
        (np.uint64, np.int64),
        (np.int8, np.uint64),
        (np.uint8, np.int8),
        (np.uint32, np.int16),
    ]
    every = [*first, *itertools.permutations([*TYPES, np.int32, np.int64], 2)]
    check(mixed, [pairs(*two) for two in every[: sample_size(len(first), len(every))]])


def test_floats_out_of_range_keep_their_low_bits():
    def casts(x, large):
        small = [x.astype(dtype) for dtype in (np.int8, np.uint8, np.int16, np.uint16)]
        return small, abs(x).astype(np.uint32), large.astype(np.uint64)

    x = np.array([0.9, -1.5, 127.9, 200.2, 300.0, -40000.0, 70000.0])
    found = lg.jit(casts)(x, np.array([3.7, 2.0**63, 1.8e19]))
    whole = np.trunc(x).astype(np.int64)
    for each in found[0]:
        np.testing.assert_array_equal(each, whole.astype(each.dtype))
    np.testing.assert_array_equal(found[1], abs(whole))
    assert found[2].tolist() == [3, 2**63, 18 * 10**18]


def test_a_python_int_must_fit_except_in_comparisons():
    def assign(x, number):
        x[0] = number

    x = edges(np.uint8)
    agrees(lambda x, n: x + n, (x, 255), (x, 256), (x, -1), strict=True)
    agrees(lambda x: x * 300, (x,))
    agrees(assign, (x, 255.5), (x, 256.0), (x, np.float64(300.0)))
    agrees(lambda x, n: (x < n, x / n, x.clip(-n, n)), (x, 256), (x, 5), strict=True)
    agrees(lambda x, n: (x > n, x < 2**70, x + abs(n)), (edges(np.uint64), -1), strict=True)


def test_a_python_int_has_64_bits():
    to_python = lg.jit(lambda x: int(x))
    assert to_python(np.uint64(2**63 - 1)) == 2**63 - 1
    with pytest.raises(OverflowError, match="64 bits"):
        to_python(np.uint64(2**63))


def generators(data, state, n):
    """FNV-1a, a CRC by a table, xorshift64* and an LCG."""
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = np.where(table & 1, (table >> 1) ^ 0xEDB88320, table >> 1)
    digest, crc, checksum = np.uint64(14695981039346656037), np.uint32(0xFFFFFFFF), 0
    for byte in data:
        digest = (digest ^ byte) * np.uint64(1099511628211)
        crc = table[(crc ^ byte) & 0xFF] ^ (crc >> 8)
        checksum += byte
    drawn, seed = [], np.uint32(1)
    for _ in range(n):
        state ^= state >> 12
        state ^= state << 25
        state ^= state >> 27
        seed = seed * 1664525 + 1013904223
        if seed > 2**31:
            drawn.append(state * 0x2545F4914F6CDD1D)
    return digest, ~crc, checksum, np.array([checksum]) + 200, np.array(drawn), state, seed


GENERATED = edges(np.uint8), np.uint64(2**64 - 5), 20


def test_hashes_and_generators():
    check(generators, *GENERATED)


@pytest.mark.slow
def test_hashes_and_generators_on_accelerators(accelerator):
    check(generators, *GENERATED, target=accelerator)


def test_an_artifact_keeps_the_signs(tmp_path):
    def program(x, k, small):
        x += k
        return x.max(), x >> 1, small - 1

    args = edges(np.uint64), np.uint64(2**63 + 1), np.int8(-128)
    lg.jit(program).export(tmp_path / "program.lg", *args)
    ours, theirs = args[0].copy(), args[0].copy()
    with np.errstate(all="ignore"):
        expected = program(theirs, *args[1:])
    assert_same(runtime.load(tmp_path / "program.lg")(ours, *args[1:]), expected)
    assert_same(ours, theirs)


def test_images_under_derivatives_and_vmap():
    def loss(gain, image):
        brighter = np.minimum(image.astype(np.uint16) + 40, 255).astype(np.uint8)
        return np.mean((gain[image >> 6] * (255 - brighter) - image / 255) ** 2)

    images = np.random.default_rng(0).integers(256, size=(3, 4, 4), dtype=np.uint8)
    check_gradient(loss, normal(4), images[0])
    assert_same(lg.vmap(lambda image: (image * 3).max())(images), (images * 3).max((1, 2)))


def test_a_view_changes_only_the_sign():
    def as_float(x):
        return x.view(np.float32)  # here

    check(lambda x: x.view(np.int32) >> 1, edges(np.uint32))
    refused(as_float, edges(np.uint32), match="cannot be viewed as float32")


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32])
def test_assigning_a_wider_scalar_wraps_only_if_the_array_is_unsigned(dtype):
    def store(target, source):
        target[0] = source[0]
        target[1:] = source  # An array is only cast.
        return target

    for number in (-5, 100, 2**40 + 3):
        source, outcomes = np.array([number]), []
        for function in (store, lg.jit(store)):
            try:
                outcomes.append(function(np.zeros(2, dtype), source).tolist())
            except OverflowError:
                outcomes.append(None)
        assert outcomes[0] == outcomes[1]
