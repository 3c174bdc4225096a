"""The helper functions of a module that is being lowered. Each is defined on first use."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import walk
from loopgrad.ir.builder import Builder, add_function, finish_function
from loopgrad.ir.types import named
from loopgrad.targets.cpu.target import Cpu

# The most math functions to inline in one function. LLVM's time grows faster than its size.
_MAX_INLINED = 256

Definition = Callable[..., Sequence[ir.Value] | None]
"""Takes a builder and the arguments, and gives the results."""


class Nest(NamedTuple):
    """A loop nest's function. Calls of it are emitted first, and any module can define it."""

    name: str
    inputs: list[ir.Type]
    body: Callable[..., None]
    """Takes that module's library, a builder and the arguments."""


class Library:
    def __init__(self, module: ir.Operation, hardware: Cpu) -> None:
        self.module, self.hardware = module, hardware
        self._results: dict[str, list[ir.Type]] = {}
        self._pure_calls = Counter[Builder]()
        self.nests: dict[Hashable, Nest] = {}

    def define(
        self, name: str, inputs: Sequence[ir.Type], body: Definition, hints: Sequence[str] = ()
    ) -> ir.Operation:
        """An internal function. `hints` are LLVM's function attributes, such as "noinline"."""
        function = add_function(self.module, name, inputs, private=True)
        function.attributes["llvm.linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")
        self.set_hints(function, hints)
        with Builder(walk.body(function)) as b:
            outputs = body(b, *walk.arguments(walk.body(function))) or []
            finish_function(b, function, outputs)
        self._results[name] = walk.types(outputs)
        return function

    def define_task(self, inputs: Sequence[ir.Type], body: Definition) -> ir.Operation:
        """A function for the runtime's threads to call."""
        return self.define(f"loopgrad.task.{len(walk.body(self.module).operations)}", inputs, body)

    def set_hints(self, function: ir.Operation, hints: Sequence[str]) -> None:
        listed: list[ir.Attribute] = [ir.StringAttr.get(hint) for hint in ("nounwind", *hints)]
        # Without this, LLVM splits 512-bit vectors in two on some processors.
        width = ("prefer-vector-width", str(8 * self.hardware.vector_bytes))
        listed.append(ir.ArrayAttr.get([ir.StringAttr.get(part) for part in width]))
        function.attributes["passthrough"] = ir.ArrayAttr.get(listed)

    def call(
        self,
        b: Builder,
        name: str,
        operands: Sequence[ir.Value],
        body: Definition,
        hints: Sequence[str] = ("alwaysinline",),
        *,
        pure: bool = False,
    ) -> list[ir.Value]:
        """Call a helper. One name must always go with the same operand types.

        LLVM can merge equal calls of a `pure` one before it inlines them.
        """
        name = f"loopgrad.{name}"
        if name not in self._results:
            function = self.define(name, walk.types(operands), body, hints)
            if pure:
                function.attributes["llvm.readnone"] = ir.UnitAttr.get()
        attributes = {"callee": ir.FlatSymbolRefAttr.get(name)}
        self._pure_calls[b] += pure
        if pure and self._pure_calls[b] > _MAX_INLINED:
            attributes["no_inline"] = ir.UnitAttr.get()
        return walk.results(b.op("func.call", operands, self._results[name], attributes))

    def call_nest(
        self, b: Builder, key: Hashable, operands: Sequence[ir.Value], body: Callable[..., None]
    ) -> None:
        """Call the function that all calls with this key share. `define_nest` defines it later."""
        if key not in self.nests:
            self.nests[key] = Nest(f"loopgrad.nest.{len(self.nests)}", walk.types(operands), body)
        b.op("func.call", operands, [], {"callee": ir.FlatSymbolRefAttr.get(self.nests[key].name)})

    def define_nest(self, nest: Nest, *, shared: bool = False) -> None:
        """With `shared`, other modules can call it."""
        body = functools.partial(nest.body, self)
        function = self.define(nest.name, nest.inputs, body, ("noinline",))
        if shared:
            del function.attributes["llvm.linkage"]

    def declare(
        self, name: str, inputs: Sequence[ir.Type], results: Sequence[ir.Type] = ()
    ) -> ir.Operation:
        self._results[name] = list(results)
        attributes = {
            "sym_name": ir.StringAttr.get(name),
            "sym_visibility": ir.StringAttr.get("private"),
            "function_type": ir.TypeAttr.get(ir.FunctionType.get(list(inputs), list(results))),
        }
        place = ir.InsertionPoint(walk.body(self.module))
        return ir.Operation.create(
            "func.func", attributes=attributes, regions=1, ip=place
        ).operation

    def call_external(self, b: Builder, name: str, operands: Sequence[ir.Value]) -> ir.Value:
        """Call a pure function of the C library, whose result has the type of its first operand."""
        result = operands[0].type
        if name not in self._results:
            declared = self.declare(name, walk.types(operands), [result])
            declared.attributes["llvm.readnone"] = ir.UnitAttr.get()
        return b.value("func.call", operands, result, {"callee": ir.FlatSymbolRefAttr.get(name)})

    def address_of(self, b: Builder, function: ir.Operation) -> ir.Value:
        name = ir.FlatSymbolRefAttr.get(function.attributes["sym_name"].value)
        typed = b.value(
            "func.constant", [], function.attributes["function_type"].value, {"value": name}
        )
        return b.value("builtin.unrealized_conversion_cast", [typed], named("!llvm.ptr"))
