"""The pass that lowers scheduled IR for a CPU."""

from __future__ import annotations

import numpy as np
from mlir import ir

from loopgrad.hardware import detect
from loopgrad.hardware.description import Hardware
from loopgrad.ir import walk
from loopgrad.ir.builder import Builder, add_function, finish_function
from loopgrad.ir.passes import Pass, option, structured_functions
from loopgrad.ir.types import describe, integer_attr, named
from loopgrad.targets import budgets
from loopgrad.targets.cpu import halves
from loopgrad.targets.cpu.functions import FunctionLowering
from loopgrad.targets.cpu.library import Library
from loopgrad.targets.cpu.pointers import pointer_type, stored_as
from loopgrad.targets.views import content_of

CHECKS = "loopgrad.checks"
"""The attribute of a lowered module that lists the checks of each function, as named locations."""

TO_LLVM = [
    "convert-scf-to-cf",
    *(f"convert-{name}-to-llvm" for name in "vector math arith cf func ub".split()),
    "reconcile-unrealized-casts",
]
"""Upstream's passes that take our output to the LLVM dialect alone."""


def _lower_global(op: ir.Operation) -> None:
    data, element = content_of(op), stored_as(describe(op.attributes["type"].value).element)
    size, data = data.size, data.astype(np.int8) if element == "i8" else data
    attributes = {
        "sym_name": op.attributes["sym_name"],
        "global_type": ir.TypeAttr.get(named(f"!llvm.array<{size} x {element}>")),
        "value": ir.DenseElementsAttr.get(data),
        "constant": ir.UnitAttr.get(),
        "linkage": ir.Attribute.parse("#llvm.linkage<private>"),
        "alignment": integer_attr(64),
    }
    ir.Operation.create(
        "llvm.mlir.global", attributes=attributes, regions=1, ip=ir.InsertionPoint(op)
    )
    op.erase()


class LowerToCpu(Pass):
    """Lower buffers, tapes and loop nests to `scf`, `vector` and pointers.

    Each function gets the runtime's calling convention. A parallel loop becomes a function of its
    own. Upstream's conversions then give the LLVM dialect.
    """

    name = "lower-to-cpu"
    target: str = option("cpu", "The hardware description to generate code for")

    def run(self, module: ir.Operation) -> None:
        library = Library(module, detect.resolve_as(Hardware, self.target))
        checks: list[ir.Attribute] = []  # Functions can call each other, so they share one list.
        functions = structured_functions(module)
        has_bfloats = "bf16" in module.get_asm(assume_verified=True, large_elements_limit=1)
        names = [function.attributes["sym_name"].value for function in functions]
        budgets.mark_lone_budget(functions)
        for name, old in zip(names, functions, strict=True):
            is_private = walk.visibility(old) == "private"
            new = add_function(module, name, [pointer_type()] * 3, private=is_private)
            library.set_hints(new, ("noinline",) if is_private else ())
            call, arguments, results = walk.arguments(walk.body(new))
            with Builder(walk.body(new), old.location) as b:
                FunctionLowering(b, library, call, checks).run(old, arguments, results)
                finish_function(b, new, [])
            old.erase()
        if has_bfloats:
            halves.retype_bfloats(module)
        module.attributes[CHECKS] = ir.DictAttr.get(dict.fromkeys(names, ir.ArrayAttr.get(checks)))
        for op in walk.ops(walk.body(module)):
            if op.name == "memref.global":
                _lower_global(op)
