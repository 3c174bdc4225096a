import functools
import re

import numpy as np
import pytest
from mlir import ir

import loopgrad as lg
from helpers import ulps
from helpers.oracle import check, normal
from loopgrad.ir.context import compiling
from loopgrad.targets import registry
from loopgrad.targets.cpu.lowering import codegen

BOUNDS = {
    **dict.fromkeys(("exp2", "log", "power", "cbrt", "arccosh", "arctanh"), 1.0),
    **dict.fromkeys(("exp", "log1p", "arcsinh"), 1.1),
    **dict.fromkeys(("expm1", "log2", "log10", "cosh", "erf", "arcsin", "arccos"), 1.5),
    **dict.fromkeys(("sin", "cos", "sinh", "arctan", "arctan2"), 2.0),
    **dict.fromkeys(("tanh", "erfc", "tan"), 2.5),
    "fmod": 0,
}

each_function = pytest.mark.parametrize("name", ulps.FUNCTIONS)
each_type = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def targets(*names):
    def runnable(name):
        runs = registry.resolve(name).runs_here()
        return pytest.param(name, marks=pytest.mark.skipif(not runs, reason=f"needs {name}"))

    return pytest.mark.parametrize("target", list(map(runnable, names)))


@functools.cache
def case(name, dtype):
    args = ulps.arguments(name, dtype, 400 if name.startswith("erf") else 4000)
    return args, ulps.reference(name, args)


def on_scalars(name, target):
    function = ulps.FUNCTIONS[name]

    def one_at_a_time(*args):
        found, k = np.empty_like(args[0]), 0
        while k < len(found):
            found[k] = function(*[x[k] for x in args])
            k += 1 + int(found[k] < -np.inf)  # This keeps the iterations in order.
        return found

    return lg.jit(one_at_a_time, target=target)


def assert_same_bits(found, expected):
    found, expected = (np.where(np.isnan(x), np.nan, x) for x in (found, expected))
    np.testing.assert_array_equal(ulps.bits_of(found), ulps.bits_of(expected))


def assembly(compiled, target, *args):
    text = compiled.lower(*args).text("target")
    with compiling():
        module = ir.Module.parse(text)
        return codegen.emit(module.operation, registry.resolve(target), assembly=True).decode()


@each_function
@each_type
@targets("cpu", "sse4")
def test_error_is_bounded_and_scalars_match_vectors(name, dtype, target):
    args, exact = case(name, dtype)
    found = ulps.on_vectors(name, target)(*args)
    errors = ulps.errors(found, exact)
    worst = errors.argmax()
    assert errors[worst] <= BOUNDS[name], f"{name}{[x[worst] for x in args]} = {found[worst]}"
    assert_same_bits(on_scalars(name, target)(*args), found)


def test_the_measure_sees_each_kind_of_error():
    exact = np.array([1, 1 - 2.0**-30, 0, 2.0**-149, np.inf, np.nan, 1, np.nan])
    found = np.float32([1 + 2.0**-22, 1 - 2.0**-24, -0.0, 0, 1e38, 1, np.nan, np.nan])
    expected = [2, 63 / 64, np.inf, 1, np.inf, np.inf, np.inf, 0]
    np.testing.assert_array_equal(ulps.errors(found, exact), expected)


def test_vector_code_is_compared_with_scalar_code():
    x = normal(1000)
    for compiled, is_vector in (
        (ulps.on_vectors("exp", "avx2"), True),
        (on_scalars("exp", "avx2"), False),
    ):
        assert bool(re.search(r"intr\.fma.*vector<", compiled.lower(x).text("target"))) == is_vector


def all_functions(x):
    return [f(*[x] * f.nin) for f in ulps.FUNCTIONS.values()]


@each_type
@targets("avx2", "avx512")
def test_a_result_depends_on_neither_width_nor_neighbours(dtype, target):
    (x,) = ulps.arguments("sin", dtype, 100)
    order = np.random.default_rng(0).permutation(len(x))
    shuffled = lg.jit(all_functions, target=target)(x[order])
    for found, expected in zip(shuffled, lg.jit(all_functions)(x), strict=True):
        assert_same_bits(found, expected[order])


@each_type
@pytest.mark.parametrize("size", [2, 3, 7])
def test_short_arrays_give_the_same_bits(dtype, size):
    x = np.resize(np.array([0.3, 1e15, -2.5, 0, 40, np.inf, 1e-3], dtype), 64)
    compiled = lg.jit(all_functions)
    for found, expected in zip(compiled(x[:size]), compiled(x), strict=True):
        assert_same_bits(found, expected[:size])


@each_type
@pytest.mark.parametrize("shape", [(), (64,)])
def test_neon_code_calls_the_c_library_only_for_huge_arguments(dtype, shape):
    code = assembly(lg.jit(all_functions, target="neon"), "neon", np.ones(shape, dtype)[()])
    called = set(re.findall(r"\bbl?\s+_?([a-z]\w*)$", code, re.MULTILINE))
    assert {name.removesuffix("f") for name in called} - {"memcpy"} == {"sin", "cos", "tan", "fmod"}


@pytest.mark.parametrize("shape", [(), (4,)])
def test_sin_and_cos_share_their_work(shape):
    def products(function):
        code = assembly(lg.jit(function, target="avx2"), "avx2", np.ones(shape)[()])
        return len(re.findall(r"\bvfn?m(?:add|sub)", code))

    assert 0 < products(lambda x: np.sin(x) * np.cos(x)) < 1.5 * products(lambda x: np.sin(x))


@each_type
@targets("cpu", "sse4")
def test_exact_results_are_exact(dtype, target):
    def run(name, *args):
        return ulps.on_vectors(name, target)(*(np.asarray(x, dtype) for x in args))

    limits = np.finfo(dtype)
    twos = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    np.testing.assert_array_equal(run("exp2", twos), np.ldexp(1.0, twos))
    np.testing.assert_array_equal(run("log2", np.ldexp(1.0, twos)), twos)
    tens = range(-30, 31) if dtype == np.float32 else range(-300, 301)
    np.testing.assert_array_equal(run("log10", [float(f"1e{n}") for n in tens]), tens)
    bases, exponents = np.array(
        [(x, n) for x in range(-200, 201) for n in range(54) if abs(x) ** n <= 2**limits.nmant]
    ).T
    np.testing.assert_array_equal(run("power", bases, exponents), bases**exponents)
    roots = np.arange(-255, 256) if dtype == np.float32 else np.arange(-200_000, 200_000)
    np.testing.assert_array_equal(run("cbrt", roots**3), roots)
    np.testing.assert_array_equal(4 * run("arctan", [1, np.inf]), dtype(np.pi) * np.int8([1, 2]))
    np.testing.assert_array_equal(2 * run("arccos", [1, 0, -1]), dtype(np.pi) * np.int8([0, 1, 2]))
    for name in "exp", "cos", "cosh", "erfc":
        np.testing.assert_array_equal(run(name, [0.0, -0.0]), 1)


@each_type
@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf"])
def test_bounded_functions_stay_in_bounds(name, dtype):
    assert np.nanmax(np.abs(ulps.on_vectors(name, "cpu")(*case(name, dtype)[0]))) == 1


@each_type
def test_inverse_functions_agree_with_numpy(dtype):
    def others(x, y):
        angles = np.tan(x), np.arcsin(x), np.arccos(x), np.arctan(x), np.arctan2(x, y)
        return *angles, np.arcsinh(x), np.arccosh(x), np.arctanh(x), np.cbrt(x), np.fmod(x, y)

    x, y = normal(2, 37, dtype=dtype)
    check(others, x, y)
    check(others, x[0], y[0])


@each_type
def test_constant_powers(dtype):
    exponents = [-9, -8, -7.5, -3, -2.5, -2, -1.5, -1, -0.5, 0, 0.3, 1, 1.5, 2, 3, 7, 15.5, 16, 17]
    (x,) = ulps.arguments("exp", dtype, 2000)
    powers = lg.jit(lambda x: [x**n for n in exponents])(x)
    for n, found in zip(exponents, powers, strict=True):
        exact = ulps.reference("power", [x, np.full_like(x, n)])
        assert ulps.errors(found, exact).max() <= (-2 * n if n < 0 else n) + 1, n
    check(lambda x: x**0.5, np.array([-np.inf, -1, 0, 2, np.inf], dtype))


def test_small_half_powers_are_multiplied_out():
    text = lg.jit(lambda x: x**-1.5).lower(normal(8)).text("target")
    assert "sqrt" in text and "powf" not in text


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_powers_wrap_as_in_numpy(dtype):
    check(lambda x, n: x**n, np.arange(-9, 10, dtype=dtype), np.arange(0, 57, 3, dtype=dtype))


@targets("cpu", "sse4")
def test_vectors_of_integers_divide_exactly(target):
    rng, pairs = np.random.default_rng(0), []
    for dtype in "i1 u2 i4 u4 i8 u8".split():
        bits = 8 * np.dtype(dtype).itemsize
        # Runs of one size, so that whole vectors lie on each side of what a float can hold.
        shifts = np.repeat(np.arange(bits), 32).astype(dtype)
        x, y = (np.frombuffer(rng.bytes(shifts.nbytes), dtype) >> shifts for _ in range(2))
        y = y >> rng.integers(0, bits, len(y)).astype(dtype)
        multiples = x // np.maximum(y, 1) * y
        pairs.append((np.concatenate([x, multiples, multiples - 1]), np.tile(y, 3)))

    def program(pairs):
        return [(x // y, x % y, x // 7) for x, y in pairs]

    with np.errstate(all="ignore"):
        np.testing.assert_equal(lg.jit(program, target=target)(pairs), program(pairs))
