"""Alias analysis for a loop: which arrays, lists and dicts may be the same in some iteration.

An attempt starts from the aliases that hold on entry. The end of the body shows which others can
hold in the next iteration. If those could have changed the trace, the body is traced again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from mlir import ir

from loopgrad.frontend.control.loop_variables import Retrace
from loopgrad.frontend.tracer import alias_links
from loopgrad.frontend.tracer.abstract_values import AbstractArray
from loopgrad.frontend.tracer.alias_links import Link
from loopgrad.frontend.tracer.flattening import ContainerLink, Flattened
from loopgrad.frontend.tracer.storage import Aliasing, AliasToken, Storage, flag
from loopgrad.frontend.tracer.trace import current


@dataclass
class LearnedAliases:
    """The aliases that earlier attempts found to arise only after the first iteration."""

    moves: set[tuple[int, int]]
    """The loop's `Hint.moves`. Unlike links, these still apply when an outer loop retries."""
    links: dict[Link, bool] = field(default_factory=dict)
    container_links: dict[ContainerLink, None] = field(default_factory=dict)


class Aliases:
    """The may-alias links between arrays, and between containers, in one attempt."""

    def __init__(
        self,
        learned: LearnedAliases,
        inner: Flattened,
        start: int,
        carry: Callable[[ir.Value], ir.Value],
    ) -> None:
        """`inner` is what an iteration starts with. `carry` adds a block argument."""
        self._learned, self._inner, self._start, self._carry = learned, inner, start, carry
        self.at_entry: dict[Link, Aliasing] = {}
        self.at_end: dict[Link, Aliasing] = {}
        self.flags: dict[Link, ir.Value | None] = {}
        """For each link, the block argument that says whether it holds. None if it is inexact."""

    @property
    def enters_with_view(self) -> bool:
        return any(aliasing is None for aliasing in self.at_entry.values())

    def enter(self) -> None:
        expected = alias_links.flagged([self.at_entry, self._moved()])
        for link, exact in (expected | self._learned.links).items():
            self._add(link, exact)
        alias_links.link_containers(self._inner, self._learned.container_links)

    def _moved(self) -> dict[Link, Aliasing]:
        """The links that will arise as carried arrays take each other's places, by `Hint.moves`."""
        types = [array.storage.state.value.type for array in self._inner.arrays]
        return {
            (target, other): None if aliasing is None else False
            for target, source in sorted(self._learned.moves)
            if max(target, source) < len(types) and types[target] == types[source]
            for (number, other), aliasing in self.at_entry.items()
            if number == source and isinstance(other, Storage)
        }

    def _add(self, link: Link, exact: bool) -> Sequence[Storage]:
        """Add a link. Returns its two storages, or none if the array is not loop-carried."""
        first = self.at_entry.get(link, False)
        self.flags[link] = self._carry(flag(first)) if exact and first is not None else None
        is_carried = link[0] < len(self._inner.arrays)
        return alias_links.connect(self._inner, link, self.flags[link]) if is_carried else ()

    def _needed_links(self, storage: Storage) -> bool:
        """Whether the body wrote to a storage, or made an alias of it, which needs its links."""
        carried = [array.storage for array in self._inner.arrays]
        return storage.last_write > self._start or any(
            isinstance(other, AliasToken) or (other.birth > self._start and other not in carried)
            for other in storage.may_alias
        )

    def settle_links(self, back: Flattened, shapes: Sequence[AbstractArray]) -> None:
        """Add the links that only later iterations have."""
        while True:
            self.at_end = alias_links.array_links(back, self._start, shapes)
            wanted = alias_links.flagged(
                [dict.fromkeys(self.flags, False), self.at_entry, self.at_end]
            )
            new = {
                link: exact
                for link, exact in wanted.items()
                if link not in self.flags or (not exact and self.flags[link] is not None)
            }
            if not new:
                return
            missed = False
            for link, exact in new.items():
                if pair := self._add(link, exact):
                    self._learned.links[link] = exact
                    sources = (k for k, other in self.at_entry if other is link[1] and k != link[0])
                    self._learned.moves.update((link[0], source) for source in sources)
                    missed |= any(map(self._needed_links, pair))
            if missed:
                raise Retrace

    def settle_container_links(self, entry: Flattened, back: Flattened) -> None:
        """Trace again if lists or dicts can alias in a later iteration but not in the first."""
        trace, count = current(), len(self._inner.containers)
        for mine, passed in zip(self._inner.containers, back.containers, strict=False):
            source = trace.known_container(passed)
            if source and source.refusal and trace.container(mine).last_write > self._start:
                source.refusal()
        alias_links.find_container_links(back, self._start)
        known = entry.container_links | self._learned.container_links
        new = [each for each in back.container_links if each[0] < count and each not in known]
        if new:
            self._learned.container_links.update(dict.fromkeys(new))
            raise Retrace
