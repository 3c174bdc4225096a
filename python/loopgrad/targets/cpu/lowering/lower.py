"""The pass that lowers scheduled IR for a CPU."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator

import numpy as np
from mlir import ir

from loopgrad.dtypes import I8
from loopgrad.ir import _compiler, walk
from loopgrad.ir.builder import Builder, add_function, finish_function
from loopgrad.ir.passes import Pass, option, structured_functions
from loopgrad.ir.types import describe, integer_attr, named
from loopgrad.targets import registry
from loopgrad.targets.common import budgets
from loopgrad.targets.common.views import content_of
from loopgrad.targets.cpu.lowering import halves
from loopgrad.targets.cpu.lowering.functions import FunctionLowering
from loopgrad.targets.cpu.lowering.library import Library
from loopgrad.targets.cpu.lowering.pointers import pointer_type
from loopgrad.targets.cpu.target import Cpu

CHECKS = "loopgrad.checks"
"""The attribute of a lowered module that lists the checks of each function, as named locations."""

TO_LLVM = [
    "convert-scf-to-cf",
    "convert-to-llvm{allow-pattern-rollback=false}",
    "reconcile-unrealized-casts",
]
"""Upstream's passes that take our output to the LLVM dialect alone."""

# The first parts are small, so that LLVM starts soon. Each needs its own copies of the helpers.
_PART_OPERATIONS = 250, 250, 500, 500, 1000


def _lower_global(op: ir.Operation, into: ir.Operation) -> None:
    data, element = content_of(op), describe(op.attributes["type"].value).element.stored_as
    size, data = data.size, data.astype(np.int8) if element == I8 else data
    attributes = {
        "sym_name": op.attributes["sym_name"],
        "global_type": ir.TypeAttr.get(named(f"!llvm.array<{size} x {element}>")),
        "value": ir.DenseElementsAttr.get(data),
        "constant": ir.UnitAttr.get(),
        "linkage": ir.Attribute.parse("#llvm.linkage<private>"),
        "alignment": integer_attr(64),
    }
    place = ir.InsertionPoint.at_block_begin(walk.body(into))
    ir.Operation.create("llvm.mlir.global", attributes=attributes, regions=1, ip=place)
    op.erase()


def _lower_functions(module: ir.Operation, library: Library) -> None:
    """Add the functions and constants to the library's module, but not the nests that they call."""
    checks: list[ir.Attribute] = []  # Functions can call each other, so they share one list.
    functions = structured_functions(module)
    names = [function.attributes["sym_name"].value for function in functions]
    budgets.mark_lone_budget(functions)
    for name, old in zip(names, functions, strict=True):
        is_private = walk.visibility(old) == "private"
        new = add_function(library.module, name, [pointer_type()] * 3, private=is_private)
        library.set_hints(new, ("noinline",) if is_private else ())
        call, arguments, results = walk.arguments(walk.body(new))
        with Builder(walk.body(new), old.location) as b:
            FunctionLowering(b, library, call, checks).run(old, arguments, results)
            finish_function(b, new, [])
    module.attributes[CHECKS] = ir.DictAttr.get(dict.fromkeys(names, ir.ArrayAttr.get(checks)))
    for op in walk.find(walk.body(module), "memref.global"):
        _lower_global(op, library.module)


class LowerToCpu(Pass):
    """Lower buffers, tapes and loop nests to `scf`, `vector` and pointers.

    Each function gets the runtime's calling convention. A parallel loop becomes a function of its
    own. Upstream's conversions then give the LLVM dialect.

    With `parts`, the result is several nested modules to link. The compiler takes those one at a
    time as they are finished, so that LLVM compiles each while the next is lowered.
    """

    name = "lower-to-cpu"
    target: str = option("cpu", "The hardware description to generate code for")
    parts: bool = option(False, "Split the result into modules that compile separately")

    def run(self, module: ir.Operation) -> None:
        hardware, functions = registry.resolve_as(Cpu, self.target), structured_functions(module)
        if self.parts:
            for part in list(in_parts(module, hardware)):
                part.operation.clone(ir.InsertionPoint(walk.body(module)))
        else:
            _in_one_piece(module, hardware)
        for old in functions:
            old.erase()
        halves.retype_bfloats(module)


def _in_one_piece(module: ir.Operation, hardware: Cpu) -> None:
    library = Library(module, hardware)
    _lower_functions(module, library)
    for nest in library.nests.values():
        library.define_nest(nest)


def in_parts(module: ir.Operation, hardware: Cpu) -> Iterator[ir.Module]:
    """The output of `--lower-to-cpu=parts=true`, one module at a time.

    The first has the functions of `module`, and the others only loop nests.
    """

    def fill(library: Library, size: int, *, shared: bool) -> None:
        while nests and _compiler.count_operations(walk.body(library.module)) < size:
            library.define_nest(nests.popleft(), shared=shared)

    sizes = itertools.chain(_PART_OPERATIONS, itertools.repeat(_PART_OPERATIONS[-1]))
    part = ir.Module.create()
    library = Library(part.operation, hardware)
    _lower_functions(module, library)
    nests = deque(library.nests.values())
    fill(library, next(sizes), shared=False)
    for nest in nests:
        library.declare(nest.name, nest.inputs)
    while True:
        halves.retype_bfloats(part.operation)
        yield part
        if not nests:
            return
        part = ir.Module.create()
        fill(Library(part.operation, hardware), next(sizes), shared=True)
