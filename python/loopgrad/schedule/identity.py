"""The key under which a kernel's plans are stored. Kernels that run alike share it.

Stores hold these keys, so a change to what goes into one needs a migration.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import replace
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import memref, walk
from loopgrad.ir.index import static
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import element_of, info, optional
from loopgrad.schedule.shape import KernelShape, shape_of_kernel, strides_of


class Identity(NamedTuple):
    key: str
    """The extents, a hyphen and a hash."""
    shape: KernelShape
    """It also says which operands are views of one array."""


def extents_name(op: ir.Operation) -> str:
    """The start of a kernel's key, which costs far less than the rest."""
    extents = optional(walk.integers(op, "static_extents"))
    return "x".join("n" if n is None else str(n) for n in extents) or "1"


def _with_arrays(work: kernel.Kernel, shape: KernelShape) -> KernelShape:
    arrays: dict[ir.Value, int] = {}
    places = []
    for number, source in enumerate([*work.inputs, *work.outputs]):
        strides, offset = strides_of(source, static(work.extents))
        root, start = memref.origin(source[0])
        is_known = offset is not None and None not in strides and number < len(work.inputs)
        is_shared = is_known and info(root).kind == "memref"
        array = arrays.setdefault(root, number) if is_shared else number
        places.append((array, start + (offset or 0)))
    firsts = dict(sorted(places, reverse=True))
    operands = (
        replace(operand, array=array, offset=start - firsts[array])
        for operand, (array, start) in zip(shape.operands, places, strict=True)
    )
    return replace(shape, operands=tuple(operands))


def _settings(op: ir.Operation) -> list[object]:
    """The attributes that count. A reduction's kind goes by its keyword, and not its number."""
    if op.name == "sched.reduce":
        return [kernel.reduction_kind(op)]
    named = (name for name in ("kind", "dimension", "predicate") if name in op.attributes)
    return [op.attributes[name].value for name in named]


def _code(work: kernel.Kernel) -> list[object]:
    """The body, without its names and locations. Constants count by their type alone."""
    numbers = {value: k for k, value in enumerate(walk.arguments(work.block))}
    listed: list[object] = [element_of(value).spelling for value in numbers]
    for op in walk.ops(work.block):
        uses = [numbers.get(value, element_of(value).spelling) for value in walk.operands(op)]
        listed.append(
            [op.name, uses, _settings(op), [element_of(x).spelling for x in walk.results(op)]]
        )
        numbers.update({x: len(numbers) + k for k, x in enumerate(walk.results(op))})
    return listed


def identify(op: ir.Operation) -> Identity:
    work = kernel.parse(op)
    shape = _with_arrays(work, shape_of_kernel(work, [target for target, _ in work.outputs]))
    operands = [[x.strides, x.array, x.offset] for x in shape.operands]
    digest = hashlib.sha256(json.dumps([shape.rank, operands, _code(work)]).encode())
    return Identity(f"{extents_name(op)}-{digest.hexdigest()[:12]}", shape)
