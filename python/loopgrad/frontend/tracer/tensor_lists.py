"""The buffers of a `TensorList`: making, converting and resizing them, and tracking aliases."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from mlir import ir

from loopgrad.dtypes import BOOL, F64, DType
from loopgrad.frontend.tracer import unions
from loopgrad.frontend.tracer.abstract_values import (
    AbstractArray,
    AbstractScalar,
    AbstractUnion,
    AbstractValue,
    flag_avals,
    number_avals,
    part_avals,
)
from loopgrad.frontend.tracer.conversions import check_not_rounded, to_ir
from loopgrad.frontend.tracer.merged_values import TensorList
from loopgrad.frontend.tracer.objects import Object
from loopgrad.frontend.tracer.storage import AliasToken, Storage
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Traced, new_array
from loopgrad.ir import generic, tensor
from loopgrad.ir.index import Index, static
from loopgrad.ops import creation, elementwise


def leaf_avals(aval: AbstractValue) -> list[AbstractScalar | AbstractArray]:
    """The abstract value of each IR value that an item flattens to, and so of each buffer."""
    found: list[AbstractScalar | AbstractArray] = []
    for leaf in number_avals(aval):
        if isinstance(leaf, AbstractScalar):
            found += unions.component_avals(leaf)
        else:
            found += (*part_avals(leaf), *flag_avals(leaf))
    return found


def converted(tensors: TensorList, item: AbstractValue) -> list[ir.Value]:
    """The buffers, converted for items of a wider abstract value."""
    b, source, found = current().b, iter(tensors.buffers), []

    def check(buffer: ir.Value, element: DType) -> None:
        window = tensor.whole([tensors.count, *tensor.extents(b, buffer)[1:]])
        used = elementwise.convert(b, tensor.extract_slice(b, buffer, window), element)
        check_not_rounded(new_array(used, element), F64)

    for old, new in zip(number_avals(tensors.item), number_avals(item), strict=True):
        own = [next(source) for _ in leaf_avals(old)]
        if new.element == F64 and not isinstance(new, AbstractUnion):
            for buffer, leaf in zip(own, leaf_avals(old), strict=True):
                if leaf.element.is_integer and leaf.element.bits == 64:
                    check(buffer, leaf.element.stored_as)
        if new.element.is_complex:
            sources = [*zip(own, leaf_avals(old), strict=True)][: 1 + old.element.is_complex]
            parts = [
                elementwise.convert(b, x, new.element.part, leaf.element) for x, leaf in sources
            ]
            found += (
                parts if old.element.is_complex else [parts[0], generic.zeros_like(b, parts[0])]
            )
            if new.may_be_real:
                flag, count = (
                    b.constant(not old.element.is_complex, BOOL),
                    tensor.extents(b, own[0])[0],
                )
                found.append(
                    own[2] if old.may_be_real else elementwise.broadcast_to(b, flag, [count])
                )
        elif old != new and AbstractUnion in (type(old), type(new)):
            sides = (
                x if isinstance(x, AbstractScalar) else AbstractScalar(x.element, False)
                for x in (old, new)
            )
            found += unions.convert_columns(next(sides), next(sides), own)
        else:
            found += (
                own if old == new else [elementwise.convert(b, own[0], new.element, old.element)]
            )
    return found


def resized(tensors: TensorList, item: AbstractValue, capacity: Index) -> TensorList:
    """The same list with another capacity, or with items of a wider abstract value."""
    b, buffers = current().b, []
    for old, leaf in zip(converted(tensors, item), leaf_avals(item), strict=True):
        size, *rest = tensor.extents(b, old)
        if not b.index.equal([size], [capacity]):
            window = tensor.whole([tensors.count, *rest])
            fresh = tensor.empty(b, [capacity, *rest], leaf.element)
            old = tensor.insert_slice(b, tensor.extract_slice(b, old, window), fresh, window)
        buffers.append(tensor.cast(b, old, static([capacity, *rest])))
    return replace(tensors, item=item, buffers=buffers)


def note_aliases(token: Storage, storage: Storage) -> None:
    """Link a list's alias token to an array in it, so that a write to one invalidates the other."""
    loops = current().loop_starts()
    for other in (storage, *storage.may_alias):
        token.link(other, None)
        # The next iteration repeats a write that came earlier in this one.
        if other is not token and any(other.birth < start < other.last_write for start in loops):
            token.invalidate(other.written_at)


def seal(container: Any, token: AliasToken) -> None:
    """Forbid changes to a list or dict in a `TensorList`, which holds only a copy of it."""

    def refuse_change() -> NoReturn:
        token.refuse(
            "this changes a list, dict or object that is an item of a list that a run-time loop "
            "builds",
            "build a new list of changed copies, as with `dataclasses.replace`"
            if isinstance(container, Object)
            else "append a copy of it, or keep the table in an array",
        )

    if isinstance(container, Object):
        token.sources |= container.slot.remedy or frozenset()
    slot, loops = current().container(container), current().loop_starts()
    for each in (slot, *slot.may_alias):
        each.refusal = each.refusal or refuse_change
        if any(each.birth < start < each.last_write for start in loops):
            refuse_change()


def column(numbers: Sequence[Any], element: DType) -> ir.Value:
    """Some numbers as a tensor: a constant one, into which the traced numbers are inserted."""
    b = current().b
    data = np.array([0 if isinstance(x, Traced) else x for x in numbers], element.numpy)
    if data.tobytes() == data[:1].tobytes() * len(data):
        found = elementwise.broadcast_to(b, b.constant(data[0].item(), element), data.shape)
    else:
        found = elementwise.convert(b, creation.constant(b, data), element)
    for place, number in enumerate(numbers):
        if isinstance(number, Traced):
            found = tensor.insert(b, to_ir(number, element), found, [place])
    return found


def columns(numbers: Sequence[Any], aval: AbstractScalar) -> list[ir.Value]:
    """Some numbers as a tensor for each component of an abstract value."""
    parts = zip(*(unions.components(aval, number) for number in numbers), strict=True)
    return [column(x, leaf.element) for x, leaf in zip(parts, leaf_avals(aval), strict=True)]
