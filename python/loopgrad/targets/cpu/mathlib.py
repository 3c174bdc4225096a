"""Lowering the math dialect, on scalars and on vectors."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.ir import control, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, info, integers_attr, named, shape_of
from loopgrad.targets.cpu.library import Library

_C_NAMES = {"arith.remf": "fmod", "math.powf": "pow"}
_C_NAMES |= {
    f"math.{name}": name
    for name in "exp exp2 expm1 log log2 log10 log1p cbrt erf erfc sin cos tan sinh cosh tanh "
    "asin acos atan atan2 asinh acosh atanh".split()
}
_MAX_EXPANDED_POWER = 16


def is_supported(name: str) -> bool:
    return not traits.is_costly(name) or name in _C_NAMES or name == "math.ipowi"


def lane(b: Builder, vector: ir.Value, number: int) -> ir.Value:
    position = {"static_position": integers_attr([number])}
    return b.value("vector.extract", [vector], named(element_of(vector)), position)


def each_lane(b: Builder, library: Library, name: str, operands: Sequence[ir.Value]) -> ir.Value:
    """The C library's function for an op, called once for each lane."""
    function = _C_NAMES[name] + "f" * (element_of(operands[0]) == "f32")
    if not shape_of(operands[0]):
        return library.call_external(b, function, operands)

    def body(b: Builder, *vectors: ir.Value) -> list[ir.Value]:
        lanes = [[lane(b, x, k) for x in vectors] for k in range(info(vectors[0]).size())]
        results = [library.call_external(b, function, each) for each in lanes]
        return [b.value("vector.from_elements", results, vectors[0].type)]

    return library.call(b, f"{function}.x{info(operands[0]).size()}", operands, body, ())[0]


def _constant_power(b: Builder, x: ir.Value, exponent: float) -> ir.Value | None:
    """A small whole power by multiplying, or a square root, as NumPy takes them."""
    if exponent == 0.5:
        return b.value("math.sqrt", [x])
    if not -1 <= exponent <= _MAX_EXPANDED_POWER or exponent != int(exponent):
        return None
    if exponent <= 1:
        return {-1: lambda: b.arith("divf", 1, x), 0: lambda: b.like(1, x), 1: lambda: x}[
            int(exponent)
        ]()
    half = _constant_power(b, x, exponent // 2)
    square = b.arith("mulf", half, half)
    return b.arith("mulf", square, x) if exponent % 2 else square


def _integer_power(b: Builder, x: ir.Value, n: ir.Value) -> list[ir.Value]:
    """By squaring. A negative exponent counts as unsigned."""

    def step(_: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
        total, base, rest = carried
        odd = b.compare("ne", b.arith("andi", rest, 1), 0)
        total = b.select(odd, b.arith("muli", total, base), total)
        return [total, b.arith("muli", base, base), b.arith("shrui", rest, 1)]

    bits = 32 if element_of(x) == "i32" else 64
    return control.loop(b, (0, bits, 1), [b.like(1, x), x, n], step)[:1]


def lower(b: Builder, library: Library, op: ir.Operation, operands: Sequence[ir.Value]) -> ir.Value:
    """A costly op, applied to scalars or to vectors in place of its own operands."""
    name, first = op.name, operands[0]
    if name == "math.ipowi":
        key = f"power.{element_of(first)}.x{info(first).size()}"
        return library.call(b, key, operands, _integer_power, ())[0]
    if name == "math.powf" and (exponent := walk.constant(op.operands[1])) is not None:
        found = _constant_power(b, first, exponent)
        if found is not None:
            return found
    return each_lane(b, library, name, operands)
