"""The sizes that a traced module works out from the extents of its inputs, for one call."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir import ir

from loopgrad.dtypes import BOOL, INDEX
from loopgrad.frontend.entry import ENTRY
from loopgrad.ir import traits, walk
from loopgrad.ir.context import compiling
from loopgrad.ir.types import scalar_type
from loopgrad.ops.evaluation import Unknown, scalar_result

Size = int | tuple[int, ...] | None
"""An integer input, the shape of an array, or None for anything else."""


def derived_extents(text: str, inputs: Sequence[Size]) -> set[int]:
    """Every index that follows from the inputs' sizes alone. So does a kernel's extent."""
    found: set[int] = set()

    def visit(block: ir.Block, known: dict[ir.Value, Any]) -> None:
        for op in walk.ops(block):
            given: list[Any] = [known.get(x, walk.constant(x)) for x in walk.operands(op)]
            for name in walk.symbols(op).values() if traits.is_call(op) else ():
                if (key := (name, *given)) not in visited:
                    visited.add(key)
                    call(functions[name], given)
            for inner in walk.blocks(op) if op.name.startswith("scf.") else ():
                visit(inner, known)
            if op.name == "tensor.dim" and None not in given:
                known[op.result] = given[0][given[1]]
            elif op.name.startswith("arith.") and given and None not in given:
                if len(op.results) == 1 and op.result.type in types:
                    with contextlib.suppress(Unknown):
                        known[op.result] = int(scalar_result(op, [*map(np.asarray, given)]))
        found.update(n for n in known.values() if isinstance(n, int))

    def call(function: ir.Operation, given: Sequence[Size]) -> None:
        pairs = zip(walk.arguments(walk.body(function)), given, strict=False)
        visit(walk.body(function), dict(pairs))

    with compiling(), np.errstate(all="ignore"):
        module = ir.Module.parse(text)
        functions, visited = walk.functions(module.operation), set[tuple[Any, ...]]()
        types = scalar_type(INDEX), scalar_type(BOOL)
        call(functions[ENTRY], inputs)
    return found
