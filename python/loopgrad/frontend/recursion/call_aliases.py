"""Alias analysis for a recursive function: which results may be objects that its caller has.

Arrays and containers are numbered as in one `Flattened`: first the arguments, then the results.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from mlir import ir

from loopgrad.dtypes import BOOL, DType
from loopgrad.errors import CompileError
from loopgrad.frontend.tracer import alias_links
from loopgrad.frontend.tracer.abstract_values import AbstractArray
from loopgrad.frontend.tracer.alias_links import Link
from loopgrad.frontend.tracer.flattening import ContainerLink, Flattened
from loopgrad.frontend.tracer.storage import Aliasing, Storage, flag
from loopgrad.frontend.tracer.trace import Slot, current
from loopgrad.frontend.tracer.values import Array
from loopgrad.ir import tensor
from loopgrad.ir.index import static
from loopgrad.ir.types import array_type, scalar_type

_INSTEAD = "pass the same array, or a slice of it, in every call; or write to a copy and return it"


def refuse_change() -> NoReturn:
    raise CompileError(
        "a recursive function changes a list, dict or object that is not the same one in every "
        "call",
        "pass the same one in every call, or change a copy of it",
    )


def forget_layout(made: Flattened) -> None:
    for array in made.arrays:
        array.storage.row_major, array.storage.has_gaps = False, True


def _share(array: Array, source: Array, aliasing: Aliasing) -> None:
    """Record that a new array is `source` where `aliasing` holds."""
    b, storage = current().b, array.storage
    storage.refusal = storage.refusal or source.storage.refusal
    for other in (source.storage, *source.storage.may_alias):
        ways = aliasing, source.aliasing(other), storage.aliasing(other)
        if array.element != source.element or any(way is None for way in ways):
            storage.link(other, None)
        else:
            storage.link(other, b.either(b.both(flag(ways[0]), flag(ways[1])), flag(ways[2])))


@dataclass
class Aliases:
    """What the attempts have found, for one set of abstract values."""

    written: set[int] = field(default_factory=set)
    """The entering arrays that are written. Their last content goes back to the caller."""
    links: dict[Link, bool] = field(default_factory=dict)
    """For each link, whether it is exact. If so, the function returns a flag for it."""
    container_links: dict[ContainerLink, None] = field(default_factory=dict)
    read_only: dict[int, CompileError] = field(default_factory=dict)
    """For each result array that cannot be written, the reason."""

    def _counts(self) -> tuple[int, ...]:
        known = self.written, self.links, self.container_links, self.read_only, self._flagged
        return tuple(map(len, known))

    @property
    def _flagged(self) -> list[Link]:
        return [link for link, is_exact in self.links.items() if is_exact]

    def learn(
        self, inner: Flattened, out: Flattened, shapes: Sequence[AbstractArray], start: int
    ) -> list[ir.Value] | None:
        """Returns the function's extra results, or None if it must be traced again."""
        both = Flattened([], [*inner.arrays, *out.arrays], [*inner.containers, *out.containers])
        before, found = self._counts(), alias_links.array_links(both, start, shapes)
        self.written |= {k for k, x in enumerate(inner.arrays) if x.storage.last_write > 0}
        for link, aliasing in found.items():
            self.links[link] = self.links.get(link, True) and aliasing is not None
        alias_links.find_container_links(both, start)
        self.container_links |= both.container_links
        for k, array in enumerate(both.arrays):
            if isinstance(array, Array) and array.storage.refusal:
                self.read_only[k] = array.storage.refusal
        if self._counts() != before:
            return None
        contents = [inner.arrays[k].read() for k in sorted(self.written)]
        return [*contents, *(flag(found.get(link, False)) for link in self._flagged)]

    def types(self, shapes: Sequence[AbstractArray]) -> list[ir.Type]:
        """The types of the extra results, given the abstract values of the array arguments."""
        contents = [array_type(shapes[k].shape, shapes[k].element) for k in sorted(self.written)]
        return contents + [scalar_type(BOOL)] * len(self._flagged)

    def apply(
        self,
        shapes: Sequence[AbstractArray],
        given: Flattened,
        made: Flattened,
        values: Iterator[ir.Value],
    ) -> None:
        """After a call, apply the function's writes and aliases to the caller's arrays."""
        trace, arrays = current(), [*given.arrays, *made.arrays]
        for k in sorted(self.written):
            _write_back(arrays[k], next(values), shapes[k].element)
        forget_layout(made)
        for k, array in enumerate(made.arrays, len(given.arrays)):
            array.storage.refusal = self.read_only.get(k)
        for (k, other), is_exact in self.links.items():
            aliasing = next(values) if is_exact else None
            source = arrays[other] if isinstance(other, int) else Array(other)
            if isinstance(source, Array):
                _share(arrays[k], source, aliasing)
        containers = [*given.containers, *made.containers]
        for k, alias in self.container_links:
            slot = trace.known_container(containers[alias]) if isinstance(alias, int) else alias
            for each in (slot, *slot.may_alias) if slot else ():
                if each is not trace.container(containers[k]):
                    trace.container(containers[k]).link(each)


def _write_back(array: Any, content: ir.Value, element: DType) -> None:
    if not isinstance(array, Array):
        return
    if array.element != element:
        raise CompileError(
            "a recursive function writes to an argument whose type differs from call to call",
            "give it one type in every call",
        )
    array.update(tensor.cast(current().b, content, static(array.extents)))


class CallSite:
    """The objects that one call passes by value, which hides their aliases from the callee."""

    def __init__(self, given: Flattened, written: set[int]) -> None:
        trace = current()
        self._arrays = [
            ({array.storage, *array.storage.may_alias}, k in written)
            for k, array in enumerate(given.arrays)
            if isinstance(array, Array)
        ]
        slots = filter(None, map(trace.known_container, given.containers))
        self._containers = {each for slot in slots for each in (slot, *slot.may_alias)}
        self._spans = tuple(trace.spans)

    def check(self, read: set[Storage], changed: set[Slot]) -> None:
        """Refuse the call if a hidden alias matters, given the outer state that the callee uses."""
        for k, (storages, is_written) in enumerate(self._arrays):
            others = [each for j, (each, _) in enumerate(self._arrays) if j != k]
            if storages & (read.union(*others) if is_written else changed):
                raise CompileError(
                    "a recursive function writes to an array that it also gets under another name",
                    _INSTEAD,
                    self._spans,
                )
        if self._containers & changed:
            refuse_change()
