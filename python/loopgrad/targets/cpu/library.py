"""The helper functions of a module that is being lowered. Each is defined on first use."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlir import ir

from loopgrad.hardware.description import Hardware
from loopgrad.ir import walk
from loopgrad.ir.builder import Builder, add_function, finish_function
from loopgrad.ir.types import named

Definition = Callable[..., Sequence[ir.Value] | None]
"""Takes a builder and the arguments, and gives the results."""


class Library:
    def __init__(self, module: ir.Operation, hardware: Hardware) -> None:
        self.module, self.hardware = module, hardware
        self._results: dict[str, list[ir.Type]] = {}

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
        callee = {"callee": ir.FlatSymbolRefAttr.get(name)}
        return walk.results(b.op("func.call", operands, self._results[name], callee))

    def call_external(self, b: Builder, name: str, operands: Sequence[ir.Value]) -> ir.Value:
        """Call a pure function of the C library, whose result has the type of its first operand."""
        result = operands[0].type
        if name not in self._results:
            self._results[name] = [result]
            signature = ir.FunctionType.get(walk.types(operands), [result])
            attributes = {
                "sym_name": ir.StringAttr.get(name),
                "sym_visibility": ir.StringAttr.get("private"),
                "function_type": ir.TypeAttr.get(signature),
                "llvm.readnone": ir.UnitAttr.get(),
            }
            with b.at(walk.body(self.module)):
                b.op("func.func", attributes=attributes, regions=1)
        return b.value("func.call", operands, result, {"callee": ir.FlatSymbolRefAttr.get(name)})

    def address_of(self, b: Builder, function: ir.Operation) -> ir.Value:
        name = ir.FlatSymbolRefAttr.get(function.attributes["sym_name"].value)
        typed = b.value(
            "func.constant", [], function.attributes["function_type"].value, {"value": name}
        )
        return b.value("builtin.unrealized_conversion_cast", [typed], named("!llvm.ptr"))
