"""How scalar ops are spelled in C."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.dtypes import BF16, BOOL, F16, F32, F64, I8, I16, I32, I64, INDEX, DType
from loopgrad.ir.types import element_of
from loopgrad.targets.device.comparisons import float_test, integer_test

TYPES = {
    **{BOOL: "bool", I8: "uchar", I16: "ushort", I32: "uint", I64: "ulong", INDEX: "ulong"},
    **{F16: "ushort", BF16: "ushort", F32: "float", F64: "double"},
}

# `a`, `b` and `c` are the operands, and `i` and `j` the first two with their signs.
_OPERATORS = {"addi": "+", "subi": "-", "muli": "*", "andi": "&", "ori": "|", "xori": "^"}
_OPERATORS |= {"addf": "+", "subf": "-", "divf": "/", "divui": "/", "remui": "%"}
_FUNCTIONS = {
    name: name
    for name in """
    copysign floor ceil trunc round fma sqrt rsqrt cbrt exp exp2 expm1 log log2 log10 log1p erf erfc
    sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh atan2
""".split()
}
_FUNCTIONS |= {
    "absf": "fabs",
    "roundeven": "rint",
    "powf": "pow",
    "remf": "fmod",
    "mulf": "MULTIPLY",
}
_FUNCTIONS |= {"maxnumf": "fmax", "minnumf": "fmin"}
_INEXACT = "{i} % {j} != 0"
_FORMULAS = {
    **{name: f"{{a}} {sign} {{b}}" for name, sign in _OPERATORS.items()},
    **dict.fromkeys(("extui", "index_castui", "uitofp", "fptoui", "extf"), "({type}){a}"),
    **dict.fromkeys(("extsi", "index_cast", "sitofp"), "({type}){i}"),
    "truncf": "({type}){a}",
    "trunci": "({type})({a} & {mask})",
    "fptosi": "({type})(long){a}",
    "negf": "-{a}",
    "select": "{a} ? {b} : {c}",
    "divsi": "{i} / {j}",
    "remsi": "{i} % {j}",
    "floordivsi": f"{{i}} / {{j}} - ({_INEXACT} && ({{i}} < 0) != ({{j}} < 0))",
    "ceildivsi": f"{{i}} / {{j}} + ({_INEXACT} && ({{i}} < 0) == ({{j}} < 0))",
    "ceildivui": "{a} / {b} + ({a} % {b} != 0)",
    "shli": "{a} << ({b} & {last})",
    "shrui": "{a} >> ({b} & {last})",
    "shrsi": "{i} >> ({b} & {last})",
    "maxsi": "{i} > {j} ? {a} : {b}",
    "minsi": "{i} < {j} ? {a} : {b}",
    "maxui": "{a} > {b} ? {a} : {b}",
    "minui": "{a} < {b} ? {a} : {b}",
    "absi": "{i} < 0 ? -{a} : {a}",
    "maximumf": "{a} > {b} || {a} != {a} || ({a} == {b} && signbit({b})) ? {a} : {b}",
    "minimumf": "{a} < {b} || {a} != {a} || ({a} == {b} && signbit({a})) ? {a} : {b}",
    "thread_id": "THREAD",
    "block_id": "BLOCK",
}


def _signed(name: str, element: DType) -> str:
    if element == I8:  # Whether a plain char has a sign depends on the host.
        return f"(signed char){name}"
    return f"(-(int){name})" if element == BOOL else f"({TYPES[element][1:]}){name}"


def expression(op: ir.Operation, operands: Sequence[str]) -> str | None:
    name, target = op.name.partition(".")[2], element_of(op.result)
    source = element_of(op.operands[0]) if operands else target
    names = dict(zip("abc", operands, strict=False))
    if name in _FUNCTIONS:
        return f"{_FUNCTIONS[name]}({', '.join(operands)})"
    if name == "extf" and source.is_half:
        return f"({TYPES[target]})from_{source}({operands[0]})"
    if name == "truncf" and target.is_half:
        return f"to_{target}({operands[0]})"
    if name == "bitcast":
        return (
            operands[0] if TYPES[source] == TYPES[target] else f"as_{TYPES[target]}({operands[0]})"
        )
    if name == "muli" and target == I16:  # C would multiply signed ints, which may overflow.
        return f"(uint){operands[0]} * {operands[1]}"
    if name == "cmpf":
        return float_test(op, operands[0], operands[1], "&&", "||", "!", "false")
    signed = {x: _signed(names[y], source) for x, y in ("ia", "jb") if y in names}
    if name == "cmpi":
        return integer_test(op, [*signed.values()], operands)
    facts = {"type": TYPES[target], "mask": "1" if target == BOOL else "~0UL"}
    if name in ("shli", "shrui", "shrsi"):
        facts["last"] = str(8 * target.itemsize - 1)
    formula = _FORMULAS.get(name)
    return formula and formula.format(**names, **signed, **facts)
