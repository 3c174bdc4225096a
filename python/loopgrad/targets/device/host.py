"""Writing the host's part of a program as Python, which runs wherever the runtime does.

It computes with scalars alone. An integer is a Python int in its type's range, and a float of any
width is a Python float.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from mlir import ir

from loopgrad.dtypes import BOOL, F32
from loopgrad.ir import control, walk
from loopgrad.ir.index import Index
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import element_of, info
from loopgrad.targets.device import host_ops, ops
from loopgrad.targets.device.comparisons import float_test, integer_test

_MAX_DEPTH = 16  # Python nests at most 20 loops in a function.

# `a` and `b` are the operands, and `u` and `v` the same without their signs.
_EXACT = {
    "andi": "{a} & {b}",
    "ori": "{a} | {b}",
    "xori": "{a} ^ {b}",
    "maxsi": "max({a}, {b})",
    "minsi": "min({a}, {b})",
    "maxui": "{a} if {u} > {v} else {b}",
    "minui": "{a} if {u} < {v} else {b}",
    "extsi": "{a}",
    "extui": "{u}",
    "select": "{b} if {a} else {c}",
    "extf": "{a}",
    "negf": "-{a}",
    "absf": "abs({a})",
}
_WRAPPED = {
    "addi": "{a} + {b}",
    "subi": "{a} - {b}",
    "muli": "{a} * {b}",
    "divsi": "quotient({a}, {b})",
    "remsi": "{a} - {b} * quotient({a}, {b})",
    "floordivsi": "{a} // {b}",
    "ceildivsi": "-(-{a} // {b})",
    "divui": "{u} // {v}",
    "remui": "{u} % {v}",
    "shli": "{a} << ({b} & 63)",
    "shrsi": "{a} >> ({b} & 63)",
    "shrui": "{u} >> ({b} & 63)",
    "trunci": "{a}",
    "index_cast": "{a}",
    "absi": "abs({a})",
    "fptosi": "truncated({a})",
}
_ROUNDED = {
    "addf": "{a} + {b}",
    "subf": "{a} - {b}",
    "mulf": "{a} * {b}",
    "divf": "{a} / {b} if {b} else float(np.divide({a}, {b}))",
    "truncf": "{a}",
    "sitofp": "float({a})",
    "uitofp": "float({u})",
    **{x: f"float(np.{x}({{a}}))" for x in "sqrt exp log sin cos tanh floor ceil trunc".split()},
}
_KNOWN = {*_EXACT, *_WRAPPED, *_ROUNDED, "cmpi", "cmpf", "bitcast", "constant"}
_SIGNED = "maxsi", "minsi", "extsi", "sitofp", "cmpi", "index_cast", *_WRAPPED


def can_compute(op: ir.Operation) -> bool:
    dialect, _, name = op.name.partition(".")
    if dialect not in ("arith", "math") or name not in _KNOWN:
        return False
    elements = [*map(element_of, walk.operands(op)), element_of(op.result)]
    if BOOL in elements[:-1] and name in _SIGNED:  # There, true is -1.
        return name == "cmpi" and int(op.attributes["predicate"].value) < 2
    return name in ("constant", "extf", "select") or not any(x.is_half for x in elements)


def _name_of(symbol: str) -> str:
    return "run_" + re.sub(r"\W", lambda found: f"_{ord(found[0]):x}_", symbol, flags=re.ASCII)


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[ir.Value, str] = {}
        self._indent = self._depth = 0

    def _line(self, text: str) -> None:
        self.lines.append("    " * self._indent + text)

    def _name(self, value: Index) -> str:
        known = value if isinstance(value, int) else walk.constant(value)
        if known is not None:
            return f"({known!r})"
        return self._names.setdefault(value, f"v{len(self._names)}")

    def _list(self, values: Iterable[Index]) -> str:
        return "".join(f"{self._name(value)}, " for value in values)

    def _assign(self, targets: Sequence[ir.Value], values: Sequence[ir.Value]) -> None:
        if targets:
            self._line(f"{self._list(targets)}= {self._list(values)}")

    def _expression(self, op: ir.Operation) -> str:
        name, operands, element = (
            op.name.partition(".")[2],
            walk.operands(op),
            element_of(op.result),
        )
        names = dict(zip("abc", map(self._name, operands), strict=False))
        mask = (1 << element_of(operands[0]).bits) - 1
        names |= {x: f"({names[y]} & {mask:#x})" for x, y in ("ua", "vb") if y in names}
        if name == "bitcast":
            source = element_of(operands[0])
            return names["a"] if source == element else f"{source}_to_{element}({names['a']})"
        if name == "cmpi":
            return integer_test(op, [names["a"], names["b"]], [names["u"], names["v"]])
        if name == "cmpf":
            return float_test(op, names["a"], names["b"])
        text = (_EXACT | _WRAPPED | _ROUNDED)[name].format(**names)
        if name in _EXACT or (name == "index_cast" and element.bits == 64):
            return text
        if info(op.result).is_float:
            return f"single({text})" if element == F32 else text
        half = 1 << element.bits - 1
        return (
            f"({text}) & 1"
            if half == 1
            else f"(({text}) + {half:#x} & {2 * half - 1:#x}) - {half:#x}"
        )

    def _inside(self, heading: str, block: ir.Block, targets: Sequence[ir.Value]) -> None:
        self._line(heading)
        self._indent, start = self._indent + 1, len(self.lines)
        self._assign(targets, self._block(block))
        if len(self.lines) == start:
            self._line("pass")
        self._indent -= 1

    def _structured(self, op: ir.Operation) -> None:
        given, results, blocks = walk.operands(op), walk.results(op), walk.blocks(op)
        first = walk.arguments(blocks[0])
        if op.name == "scf.if":
            for heading, block in zip(
                (f"if {self._name(given[0])}:", "else:"), blocks, strict=False
            ):
                self._inside(heading, block, results)
        elif op.name == "scf.for":
            self._assign(first[1:], given[3:])
            heading = f"for {self._name(first[0])} in range({self._list(given[:3])}):"
            self._inside(heading, blocks[0], first[1:])
            self._assign(results, first[1:])
        else:
            second = walk.arguments(blocks[1])
            self._assign(first, given)
            self._line("while True:")
            self._indent += 1
            goes_on, *passed = self._block(blocks[0])
            self._assign(second, passed)
            self._line(f"if not {self._name(goes_on)}: break")
            self._assign(first, self._block(blocks[1]))
            self._indent -= 1
            self._assign(results, second)

    def _loop(self, op: ir.Operation) -> None:
        self._depth += 1
        if self._depth % _MAX_DEPTH:
            self._structured(op)
        else:
            results = self._list(walk.results(op))
            self._line("def deeper():")
            self._indent += 1
            self._structured(op)
            self._line(f"return ({results})")
            self._indent -= 1
            self._line(f"({results}) = deeper()")
        self._depth -= 1

    def _block(self, block: ir.Block) -> list[ir.Value]:
        *code, end = walk.ops(block)
        for op in code:
            name, given, results = op.name, walk.operands(op), walk.results(op)
            if name in control.STRUCTURED:
                (self._loop if name in control.LOOPS else self._structured)(op)
            elif name == host_ops.LAUNCH:
                task, tiles = host_ops.launched(op), self._name(given[0])
                self._line(f"call.launch({task!r}, {tiles}, ({self._list(given[1:])}))")
            elif name in host_ops.SERVICES:
                method, arguments = host_ops.runtime_call(op)
                targets = f"{self._list(results)[:-2]} = " if results else ""
                self._line(f"{targets}call.{method}({self._list(arguments)})")
            elif name == "func.call":
                callee = _name_of(op.attributes["callee"].value)
                self._line(f"({self._list(results)}) = {callee}(call, {self._list(given)})")
            elif name.partition(".")[2] not in _KNOWN:
                raise InvalidIR(op, f"the host cannot run '{name}'; run --outline-tasks first")
            elif name != "arith.constant":
                self._line(f"{self._name(op.result)} = {self._expression(op)}")
        return walk.operands(end)

    def function(self, symbol: str, function: ir.Operation) -> None:
        entry = walk.body(function)
        self._line(f"def {_name_of(symbol)}(call, {self._list(walk.arguments(entry))}):")
        self._indent += 1
        self._line(f"return ({self._list(self._block(entry))})\n")
        self._indent -= 1


def source_of(module: ir.Operation) -> str:
    writer = _Writer()
    for symbol, function in walk.functions(module).items():
        if ops.TASK not in function.attributes:
            writer.function(symbol, function)
    return "\n".join(writer.lines)
