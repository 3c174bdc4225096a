"""What each ufunc of NumPy and SciPy computes for one element. To add a ufunc, add it here."""

from __future__ import annotations

import math
from collections.abc import Callable

from mlir import ir

from loopgrad.dtypes import BOOL, F64, I32, I64, U8, U64, DType
from loopgrad.errors import CompileError
from loopgrad.ir import marks
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, info
from loopgrad.ops import bits

Function = Callable[..., ir.Value]
"""Takes a builder, then scalars of one type. Called directly, it reads integers as signed."""

UFUNCS: dict[str, dict[str, Function]] = {}
"""For each ufunc's name, its implementation for each `DType.kind` of the first operand."""

_ANY = "biuf"
_SIGNED = "bif"
"""The kinds for a function that takes an integer's top bit for its sign."""


def _define(names: str, function: Function, kinds: str = _ANY) -> Function:
    for name in names.split():
        UFUNCS.setdefault(name, {}).update(dict.fromkeys(kinds, function))
    return function


def _ufunc(names: str, kinds: str = _ANY) -> Callable[[Function], Function]:
    return lambda function: _define(names, function, kinds)


def ufunc(name: str, element: DType) -> Function:
    """The implementation of a ufunc for operands of a type."""
    if element.kind not in UFUNCS[name]:
        raise CompileError(
            f"{name} is not supported on {element.name}", "convert the operands with `.astype(...)`"
        )
    return UFUNCS[name][element.kind]


def _by_type(floats: str | None, integers: str | None, booleans: str | None = None) -> Function:
    """One op, chosen by the operands' type. If a type has none, the result is the operand."""

    def emit(b: Builder, *xs: ir.Value) -> ir.Value:
        name = floats if info(xs[0]).is_float else integers
        name = booleans if element_of(xs[0]) == BOOL else name
        return xs[0] if name is None else b.value(name, xs)

    return emit


def _comparison(predicate: str) -> Function:
    def emit(b: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
        if element_of(x) == BOOL:  # As a signed bit, true would be less than false.
            x, y = b.convert(x, I32), b.convert(y, I32)
        return b.compare(predicate, x, y)

    return emit


def _unsigned_comparison(predicate: str) -> Function:
    if predicate in ("lt", "le"):
        return lambda b, x, y: b.compare(f"u{predicate}", x, y)
    return lambda b, x, y: b.compare(f"ul{predicate[1]}", y, x)


def _logical(name: str) -> Function:
    return lambda b, x, y: b.arith(name, b.convert(x, BOOL), b.convert(y, BOOL))


def _scaled(factor: float) -> Function:
    return lambda b, x: b.arith("mulf", x, factor)


_MATH = "exp exp2 expm1 log log2 log10 log1p sqrt cbrt erf erfc floor ceil trunc copysign"
_ANGULAR = "sin cos tan sinh cosh tanh"
_PREDICATES = {"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"}

for _name in f"{_MATH} {_ANGULAR}".split():
    _define(_name, _by_type(f"math.{_name}", None))
for _name in f"{_ANGULAR} tan2".split():
    _define(f"arc{_name}", _by_type(f"math.a{_name}", None))
for _name, _predicate in _PREDICATES.items():
    _define(_name, _comparison(_predicate), _SIGNED)
    _define(_name, _unsigned_comparison(_predicate), "u")
for _name in ("and", "or", "xor"):
    _define(f"logical_{_name}", _logical(f"{_name}i"))
    _define(f"bitwise_{_name}", _by_type(None, f"arith.{_name}i", f"arith.{_name}i"))

_define("equal", _comparison("eq"))
_define("not_equal", _comparison("ne"))
_define("fabs", _by_type("math.absf", None))
_define("rint", _by_type("math.roundeven", None))
_define("deg2rad radians", _scaled(math.pi / 180))
_define("rad2deg degrees", _scaled(180 / math.pi))
_define("positive conjugate", _by_type(None, None))
_define("ldexp", bits.ldexp)
_define("nextafter", bits.nextafter)
_define("spacing", bits.spacing)
_define("fmax", _by_type("arith.maxnumf", "arith.maxsi", "arith.ori"), _SIGNED)
_define("fmin", _by_type("arith.minnumf", "arith.minsi", "arith.andi"), _SIGNED)

add = _define("add", _by_type("arith.addf", "arith.addi", "arith.ori"))
subtract = _define("subtract", _by_type("arith.subf", "arith.subi"))
multiply = _define("multiply", _by_type("arith.mulf", "arith.muli", "arith.andi"))
divide = _define("divide", _by_type("arith.divf", None))
maximum = _define("maximum", _by_type("arith.maximumf", "arith.maxsi", "arith.ori"), _SIGNED)
minimum = _define("minimum", _by_type("arith.minimumf", "arith.minsi", "arith.andi"), _SIGNED)
absolute = _define("absolute", _by_type("math.absf", "math.absi"), _SIGNED)

_define("maximum fmax", _by_type(None, "arith.maxui"), "u")
_define("minimum fmin", _by_type(None, "arith.minui"), "u")
_define("absolute", _by_type(None, None), "u")
_define("sign", lambda b, x: b.arith("minui", x, 1), "u")


def apply_ufunc(b: Builder, name: str, element: DType, output: DType, *xs: ir.Value) -> ir.Value:
    """A ufunc of operands of type `element`. As in NumPy, 16-bit floats are rounded only once."""
    function = ufunc(name, element)
    if name in ("add", "multiply") or not any(element_of(x).is_half for x in xs):
        return function(b, *xs)
    wide = (b.convert(x, element_of(x).computed_as) for x in xs)
    return b.convert(function(b, *wide), output)


def compare_mixed(b: Builder, name: str, signed: int, *xs: ir.Value) -> ir.Value:
    """Compare a uint64 with an int64, which is operand number `signed`. No type holds both."""
    # A negative number compares with any unsigned one as it does with zero.
    sides = [x if k == signed else b.like(0, x) for k, x in enumerate(xs)]
    is_negative = b.compare("lt", xs[signed], 0)
    return b.select(is_negative, ufunc(name, I64)(b, *sides), ufunc(name, U64)(b, *xs))


def cast(b: Builder, x: ir.Value, element: DType, source: DType | None = None) -> ir.Value:
    """As `astype`. A float that an integer type cannot hold gives what it does on x86.

    That is the lowest value of int32 or int64. Other types take the low bits of one of those.
    `source` is the type of `x`. Without it, an integer is taken to be signed.
    """
    if not (info(x).is_float and element.is_integer):
        return b.convert(x, element, source)
    x = b.convert(x, element_of(x).computed_as)
    if element == U64:
        is_high = b.compare("ge", x, 2.0**63)
        low = cast(b, b.select(is_high, b.arith("subf", x, 2.0**63), x), I64)
        return b.select(is_high, b.arith("xori", low, I64.lowest), low)
    if element.is_unsigned or element.bits < 32:
        return b.convert(cast(b, x, I32 if element.bits < 32 else I64), element)
    fits = b.compare("lt", absolute(b, x), float(element.highest + 1))
    return b.convert(b.select(fits, x, float(element.lowest)), element)


@_ufunc("negative")
def negative(b: Builder, x: ir.Value) -> ir.Value:
    return b.value("arith.negf", [x]) if info(x).is_float else b.arith("subi", 0, x)


@_ufunc("square")
def _square(b: Builder, x: ir.Value) -> ir.Value:
    return multiply(b, x, x)


@_ufunc("reciprocal", _SIGNED)
def _reciprocal(b: Builder, x: ir.Value) -> ir.Value:
    wide = x if info(x).is_float else b.convert(x, F64)
    return cast(b, b.arith("divf", 1, wide), element_of(x))


@_ufunc("reciprocal", "u")
def _unsigned_reciprocal(b: Builder, x: ir.Value) -> ir.Value:
    return b.convert(b.compare("eq", x, 1), element_of(x))


@_ufunc("bitwise_count", "u")
def _count_bits(b: Builder, x: ir.Value) -> ir.Value:
    """Sums of neighbouring bits, pairs and nibbles. A product then adds up the bytes."""
    width = element_of(x).bits

    def each_byte(pattern: int) -> int:
        return int.from_bytes([pattern] * (width // 8))

    for shift, pattern in ((1, 0x55), (2, 0x33), (4, 0x0F)):
        halves = x, b.arith("shrui", x, shift)
        x = add(b, *(b.arith("andi", half, each_byte(pattern)) for half in halves))
    return b.convert(b.arith("shrui", b.arith("muli", x, each_byte(1)), width - 8), U8)


_define("bitwise_count", lambda b, x: _count_bits(b, absolute(b, x)), "i")


@_ufunc("logical_not")
def _logical_not(b: Builder, x: ir.Value) -> ir.Value:
    return b.negate(b.convert(x, BOOL))


@_ufunc("invert")
def _invert(b: Builder, x: ir.Value) -> ir.Value:
    return b.arith("xori", x, -1)


@_ufunc("sign", _SIGNED)
def sign(b: Builder, x: ir.Value) -> ir.Value:
    rest = b.like(0, x)
    if info(x).is_float:
        rest = b.select(isnan(b, x), math.nan, rest)
    return b.select(b.compare("gt", x, 0), 1, b.select(b.compare("lt", x, 0), -1, rest))


@_ufunc("heaviside")
def _heaviside(b: Builder, x: ir.Value, at_zero: ir.Value) -> ir.Value:
    return b.select(b.compare("eq", x, 0), at_zero, b.arith("maximumf", sign(b, x), 0))


@_ufunc("isnan")
def isnan(b: Builder, x: ir.Value) -> ir.Value:
    return b.compare("nan", x, x) if info(x).is_float else b.constant(False, BOOL)


@_ufunc("isinf")
def isinf(b: Builder, x: ir.Value) -> ir.Value:
    return b.compare("eq", absolute(b, x), math.inf) if info(x).is_float else b.constant(0, BOOL)


@_ufunc("isfinite")
def isfinite(b: Builder, x: ir.Value) -> ir.Value:
    return b.compare("lt", absolute(b, x), math.inf) if info(x).is_float else b.constant(1, BOOL)


@_ufunc("signbit")
def signbit(b: Builder, x: ir.Value) -> ir.Value:
    return b.compare("lt", b.value("math.copysign", [b.like(1, x), x]), 0)


@_ufunc("power float_power")
def power(b: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
    if b.known(y) == 2:
        return multiply(b, x, x)
    return b.value("math.powf" if info(x).is_float else "math.ipowi", [x, y])


def _safe_divisor(b: Builder, y: ir.Value) -> ir.Value:
    """An integer divisor, with 1 in place of the two that can trap: 0 and -1."""
    if b.known(y) not in (None, 0, -1):
        return y
    return b.select(b.compare("ule", b.arith("addi", y, 1), 1), 1, y)


@_ufunc("fmod", _SIGNED)
def fmod(b: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
    return b.arith("remf", x, y) if info(x).is_float else b.arith("remsi", x, _safe_divisor(b, y))


def _wrong_sign(b: Builder, rest: ir.Value, y: ir.Value) -> ir.Value:
    """Whether a truncated remainder needs the divisor added, to take the divisor's sign."""
    differ = b.arith("xori", b.compare("lt", rest, 0), b.compare("lt", y, 0))
    return b.both(b.compare("ne", rest, 0), differ)


@_ufunc("remainder", _SIGNED)
def remainder(b: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
    rest = fmod(b, x, y)
    if info(x).is_float:
        # A zero takes the divisor's sign too, but stays a function of `rest` for the derivative.
        negated = negative(b, b.arith("subf", 0, rest))
        rest = b.select(b.compare("lt", y, 0), negated, b.arith("addf", rest, 0))
    return b.select(_wrong_sign(b, rest, y), add(b, rest, y), rest)


@_ufunc("floor_divide", _SIGNED)
def floor_divide(b: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
    rest = fmod(b, x, y)
    behind = b.convert(_wrong_sign(b, rest, y), element_of(x))
    if not info(x).is_float:
        divisor = _safe_divisor(b, y)
        quotient = subtract(b, b.arith("divsi", x, divisor), behind)
        return b.select(b.compare("eq", divisor, y), quotient, multiply(b, x, y))
    # (x - rest) / y is within rounding of a whole number.
    whole = b.value("math.roundeven", [subtract(b, divide(b, subtract(b, x, rest), y), behind)])
    plain = b.value("math.floor", [divide(b, x, y)])
    return b.select(b.compare("eq", y, 0), plain, b.value("math.copysign", [whole, plain]))


def _unsigned_division(name: str) -> Function:
    def emit(b: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
        if b.known(y):
            return b.arith(name, x, y)
        return b.select(b.compare("eq", y, 0), 0, b.arith(name, x, b.arith("maxui", y, 1)))

    return emit


_define("floor_divide", _unsigned_division("divui"), "u")
_define("remainder fmod", _unsigned_division("remui"), "u")


def _shift(name: str) -> Function:
    def emit(b: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
        width = element_of(x).bits
        beyond = b.arith(name, x, width - 1) if name == "shrsi" else b.like(0, x)
        return b.select(b.compare("ult", y, width), b.arith(name, x, y), beyond)

    return emit


left_shift = _define("left_shift", _shift("shli"))
right_shift = _define("right_shift", _shift("shrsi"), _SIGNED)
_define("right_shift", _shift("shrui"), "u")


@_ufunc("hypot")
def hypot(b: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
    # Scaling by a power of two is exact, and keeps the squares from overflowing or vanishing.
    far = 2.0 ** (600 if element_of(x) == F64 else 90)
    edge = 2.0 ** (500 if element_of(x) == F64 else 50)
    larger = b.arith("maxnumf", absolute(b, x), absolute(b, y))
    # Zero is not scaled, or the second derivative of its square would overflow.
    is_tiny = b.both(b.compare("lt", larger, 1 / edge), b.compare("gt", larger, 0))
    scale = b.select(is_tiny, far, b.like(1, x))
    scale = b.select(b.compare("gt", larger, edge), 1 / far, scale)
    squares = add(b, *(_square(b, multiply(b, side, scale)) for side in (x, y)))
    return b.select(isinf(b, larger), math.inf, divide(b, safe_root(b, squares), scale))


def safe_root(b: Builder, x: ir.Value, degree: float = 2) -> ir.Value:
    """The root of a sum of powers. Where it is zero its derivative is 0 (a subgradient), not NaN.

    `autodiff.kinks.roots` recognizes this form. Careful code must not take that zero for a
    constant, which would cancel the undefined derivative of an angle.
    """
    zero = b.compare("eq", x, 0 if degree > 0 else math.inf)
    safe = b.select(zero, 1, x)
    if degree == 2:
        found = b.select(zero, 0, b.value("math.sqrt", [safe]))
    else:
        found = b.select(zero, 0, b.value("math.powf", [safe, b.like(1 / degree, safe)]))
    for value in (safe, found) if b.known(zero) is None else ():
        value.owner.attributes[marks.GUARD] = ir.UnitAttr.get()
    return found


def _log_of_sum(exponential: str, unit: float) -> Function:
    def emit(b: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
        # Selecting, unlike max and abs, leaves derivatives of every order right where x == y.
        first = b.compare("gt", x, y)
        larger, smaller = b.select(first, x, y), b.select(first, y, x)
        undefined = b.both(b.compare("eq", x, y), isinf(b, x))
        gap = b.select(undefined, 0, subtract(b, smaller, larger))
        extra = b.value("math.log1p", [b.value(exponential, [gap])])
        return add(b, larger, extra if unit == 1 else b.arith("mulf", extra, unit))

    return emit


_logaddexp = _define("logaddexp", _log_of_sum("math.exp", 1))
_define("logaddexp2", _log_of_sum("math.exp2", 1 / math.log(2)))


@_ufunc("expit")
def sigmoid(b: Builder, x: ir.Value) -> ir.Value:
    # exp never overflows here, so the derivative has no inf / inf.
    positive = b.compare("ge", x, 0)
    small = b.value("math.exp", [b.select(positive, negative(b, x), x)])
    return divide(b, b.select(positive, 1, small), b.arith("addf", small, 1))


@_ufunc("log_expit")
def _log_sigmoid(b: Builder, x: ir.Value) -> ir.Value:
    return negative(b, _logaddexp(b, b.like(0, x), negative(b, x)))


@_ufunc("logit")
def _logit(b: Builder, x: ir.Value) -> ir.Value:
    rest = b.arith("subf", 1, x)
    # Around a half the ratio is near 1, where its logarithm loses digits.
    central = b.compare("lt", absolute(b, b.arith("subf", x, 0.5)), 0.25)
    near = b.value(
        "math.log1p", [b.select(central, divide(b, b.arith("subf", add(b, x, x), 1), rest), 0)]
    )
    return b.select(central, near, b.value("math.log", [divide(b, x, rest)]))


@_ufunc("ndtr")
def _normal_cdf(b: Builder, x: ir.Value) -> ir.Value:
    return b.arith("mulf", b.value("math.erfc", [b.arith("mulf", x, -math.sqrt(0.5))]), 0.5)


@_ufunc("xlogy")
def _xlogy(b: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
    undefined = b.either(b.compare("le", y, 0), isinf(b, y))
    y = b.select(b.both(b.compare("eq", x, 0), undefined), 1, y)
    return multiply(b, x, b.value("math.log", [y]))
