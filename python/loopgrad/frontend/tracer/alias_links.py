"""Carrying may-alias sets through a loop, a branch or a call.

An array or a container that passes through one comes out as a new object. A link records that the
new object may be another one that passed, or one from outside. Where it can, an i1 value passes
along with them and says whether the link holds at run time.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from loopgrad.errors import CompileError
from loopgrad.frontend.tracer import views
from loopgrad.frontend.tracer.abstract_values import AbstractArray
from loopgrad.frontend.tracer.flattening import ContainerLink, Flattened
from loopgrad.frontend.tracer.merged_values import ANY
from loopgrad.frontend.tracer.storage import MAX_FLAGS, Aliasing, Storage
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Array

Link: TypeAlias = "tuple[int, int | Storage]"
"""The number of a flattened array, and that of an earlier one or a storage from outside."""


def array_links(flat: Flattened, start: int, made: Sequence[AbstractArray]) -> dict[Link, Aliasing]:
    """Which arrays may share memory with each other, or with a storage made before `start`."""
    found: dict[Link, Aliasing] = {}
    for k, array in enumerate(flat.arrays):
        if array is ANY:
            continue
        kept = array.element == made[k].element
        for other in (array.storage, *array.storage.may_alias):
            if other.birth < start:
                found[k, other] = array.aliasing(other) if kept else None
        for j, other in enumerate(flat.arrays[:k]):
            if other is not ANY and (relation := array.aliasing(other.storage)) is not False:
                exact = kept and not other.steps and made[j].element == array.element
                found[k, j] = relation if exact else None
    return found


def find_container_links(flat: Flattened, start: int) -> None:
    """Record which lists and dicts may be another of them, or one made before `start`."""
    found: list[ContainerLink] = []
    slots = list(map(current().known_container, flat.containers))
    for k, slot in enumerate(slots):
        related = [slot, *slot.may_alias] if slot else []
        found += [(k, other) for other in related if other.birth < start]
        found += [(k, j) for j in range(k) if slots[j] in related]
    flat.container_links = dict.fromkeys(found)


def _rank(link: Link) -> int:
    """Flags go first to flattened arrays, then to the oldest storages, so nested loops agree."""
    return -1 if isinstance(link[1], int) else link[1].birth


def flagged(sides: Sequence[dict[Link, Aliasing]]) -> dict[Link, bool]:
    """Each link that some path has, and whether a run-time flag can represent it."""
    found: dict[Link, bool] = {}
    counts: dict[int, int] = {}
    for link in sorted({link: None for side in sides for link in side}, key=_rank):
        found[link] = all(side.get(link, False) is not None for side in sides)
        counts[link[0]] = counts.get(link[0], 0) + found[link]
        found[link] &= counts[link[0]] <= MAX_FLAGS
    return found


def connect(made: Flattened, link: Link, aliasing: Aliasing) -> tuple[Storage, Storage]:
    """Put a link's two storages in each other's may-alias sets, and return them."""
    number, other = link
    pair = (
        made.arrays[number].storage,
        made.arrays[other].storage if isinstance(other, int) else other,
    )
    pair[0].link(pair[1], aliasing)
    return pair


def link_containers(made: Flattened, container_links: Iterable[ContainerLink]) -> None:
    slots = [current().container(each) for each in made.containers]
    for number, other in container_links:
        slots[number].link(slots[other] if isinstance(other, int) else other)


def _has_gaps(array: Array) -> bool:
    storage = array.storage
    return storage.has_gaps or not views.is_dense(current().b, storage.extents, array.steps)


def inherit(made: Flattened, sides: Sequence[Flattened]) -> None:
    """Give rebuilt arrays and containers the layout facts and write bans of their sources."""
    trace = current()
    for array, *sources in zip(made.arrays, *(side.arrays for side in sides), strict=True):
        for source in (each for each in sources if isinstance(each, Array)):
            array.storage.row_major &= source.row_major
            array.storage.has_gaps |= _has_gaps(source)
            array.storage.refusal = array.storage.refusal or source.storage.refusal
            if source.dtype.kind != array.dtype.kind:
                array.storage.refusal = CompileError(
                    f"this array is written in place, but it holds {source.dtype} on one path and "
                    f"{array.dtype} on another",
                    f"make it {array.dtype} from the start",
                )
    for k, container in enumerate(made.containers):
        slot = trace.container(container, ("passed", k))
        for old in filter(None, (trace.known_container(side.containers[k]) for side in sides)):
            slot.refusal = slot.refusal or old.refusal
    link_containers(made, [each for side in sides for each in side.container_links])


def check_writes(made: Flattened, later: Flattened) -> None:
    """Refuse a write to a loop-carried array if its value in a later iteration is not writable."""
    for array, source in zip(made.arrays, later.arrays, strict=False):
        if isinstance(source, Array) and array.storage.last_write > 0:
            array.storage.refusal = source.storage.refusal
            array.storage.has_gaps = _has_gaps(source) or not source.row_major
            array.storage.check_writable()
