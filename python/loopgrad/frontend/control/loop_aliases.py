"""Which of a loop's arrays, lists and dicts may be one and the same, in any of its iterations.

An attempt starts from what holds on entry. The end of the body shows what else can hold in the next
iteration. If that could have changed the trace, the body is traced again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from mlir import ir

from loopgrad.frontend.control.loop_variables import Retry
from loopgrad.frontend.tracer import flattening
from loopgrad.frontend.tracer.abstract_values import AbstractArray
from loopgrad.frontend.tracer.flattening import ContainerLink, Flattened, Link
from loopgrad.frontend.tracer.storage import Aliasing, AliasToken, Storage, flag
from loopgrad.frontend.tracer.trace import current


@dataclass
class Learned:
    """What earlier attempts found to hold only after the first iteration."""

    moves: set[tuple[int, int]]
    """The loop's `Hint.moves`. Unlike links, these still apply when an outer loop retries."""
    links: dict[Link, bool] = field(default_factory=dict)
    container_links: dict[ContainerLink, None] = field(default_factory=dict)


class Aliases:
    """The links and twins of one attempt."""

    def __init__(
        self, learned: Learned, inner: Flattened, start: int, carry: Callable[[ir.Value], ir.Value]
    ) -> None:
        """`inner` is what an iteration starts with. `carry` adds a block argument."""
        self._learned, self._inner, self._start, self._carry = learned, inner, start, carry
        self.at_entry: dict[Link, Aliasing] = {}
        self.at_end: dict[Link, Aliasing] = {}
        self.flags: dict[Link, ir.Value | None] = {}
        """For each link, the block argument that says whether it holds, if one can."""

    @property
    def enters_with_view(self) -> bool:
        return any(aliasing is None for aliasing in self.at_entry.values())

    def enter(self) -> None:
        expected = flattening.flagged([self.at_entry, self._moved()])
        for link, exact in (expected | self._learned.links).items():
            self._add(link, exact)
        flattening.link_containers(self._inner, self._learned.container_links)

    def _moved(self) -> dict[Link, Aliasing]:
        """The links that the known moves will bring about."""
        types = [array.storage.state.value.type for array in self._inner.arrays]
        return {
            (taker, other): None if aliasing is None else False
            for taker, giver in sorted(self._learned.moves)
            if max(taker, giver) < len(types) and types[taker] == types[giver]
            for (number, other), aliasing in self.at_entry.items()
            if number == giver and isinstance(other, Storage)
        }

    def _add(self, link: Link, exact: bool) -> Sequence[Storage]:
        """Returns the two storages, or none if the array only leaves the loop."""
        first = self.at_entry.get(link, False)
        self.flags[link] = self._carry(flag(first)) if exact and first is not None else None
        is_carried = link[0] < len(self._inner.arrays)
        return flattening.connect(self._inner, link, self.flags[link]) if is_carried else ()

    def _is_disturbed(self, storage: Storage) -> bool:
        """Whether the body wrote to a storage, or passed it on to one that needed its links."""
        carried = [array.storage for array in self._inner.arrays]
        return storage.last_write > self._start or any(
            isinstance(other, AliasToken) or (other.birth > self._start and other not in carried)
            for other in storage.may_alias
        )

    def settle_links(self, back: Flattened, shapes: Sequence[AbstractArray]) -> None:
        """Add the links that only later iterations have."""
        while True:
            self.at_end = back.links(self._start, shapes)
            wanted = flattening.flagged(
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
                    givers = (k for k, other in self.at_entry if other is link[1] and k != link[0])
                    self._learned.moves.update((link[0], giver) for giver in givers)
                    missed |= any(map(self._is_disturbed, pair))
            if missed:
                raise Retry

    def settle_container_links(self, entry: Flattened, back: Flattened) -> None:
        """Retry if a list or dict can be another one in a later iteration than in the first."""
        trace, count = current(), len(self._inner.containers)
        for mine, passed in zip(self._inner.containers, back.containers, strict=False):
            source = trace.known_container(passed)
            if source and source.refusal and trace.container(mine).last_write > self._start:
                source.refusal()
        back.find_container_links(self._start)
        known = entry.container_links | self._learned.container_links
        new = [each for each in back.container_links if each[0] < count and each not in known]
        if new:
            self._learned.container_links.update(dict.fromkeys(new))
            raise Retry
