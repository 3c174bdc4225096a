"""What `for` can iterate over without unrolling: anything with a length and an item at each number."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from loopgrad.errors import CompileError
from loopgrad.frontend import lists, scalars
from loopgrad.frontend.lists import GrownList
from loopgrad.frontend.trace import MAX_UNROLL, Origins, current, refuse
from loopgrad.frontend.values import (
    Array,
    Traced,
    from_index,
    implements,
    origins_of,
    to_index,
)
from loopgrad.ir.index import Index, is_

# A list of numbers longer than this is looped over rather than unrolled.
_SHORT_LIST = 32


@dataclass(eq=False)
class Series:
    length: Index
    at: Callable[[Index, Origins], Any]
    """The item with a number, given what decides that number."""
    origins: Origins = frozenset()
    """What decides the length."""
    is_fixed: bool = False
    """Whether the numbers must be constants."""
    is_iterator: bool = False
    used: bool = False
    _shown = "an iterator"

    def __len__(self) -> int:
        if not isinstance(self.length, int):
            refuse(
                self.origins,
                "this loop must be unrolled, but its length depends on run-time data",
                "loop over arrays rather than over lists or tuples of them",
            )
        return self.length

    def __iter__(self) -> Iterator[Any]:
        self.use()
        check_unrolling(len(self))
        return (self.at(k, frozenset()) for k in range(len(self)))

    def use(self) -> None:
        if self.is_iterator and self.used:
            raise CompileError("this iterator is used a second time", "make it where it is used")
        self.used = True


def check_unrolling(count: int) -> None:
    if count > MAX_UNROLL:
        raise CompileError(
            f"this would unroll to more than {MAX_UNROLL:,} iterations",
            "keep the data in arrays, which a loop can index without unrolling",
        )


def _both(one: Origins, other: Origins) -> Origins:
    return None if one is None or other is None else one | other


@implements(range)
def range_(*bounds: Any) -> Any:
    if not any(isinstance(bound, Traced) for bound in bounds):
        return range(*bounds)
    range(*[1] * len(bounds))
    start, stop, step = [0, bounds[0], 1] if len(bounds) == 1 else [*bounds, 1][:3]
    return _counting(start, stop, step)


def _counting(*bounds: Any) -> Series:
    b, origins = current().b, origins_of(*bounds)
    ix, (start, stop, step) = b.index, map(to_index, bounds)
    b.check(ix.compare("ne", step, 0), ValueError, "range() arg 3 must not be zero")
    span = to_index(scalars.binary("sub", from_index(stop), from_index(start)))
    rising = ix.compare("gt", step, 0)
    if b.known(rising) is None:
        span, size = (ix.select(rising, n, ix.sub(0, n)) for n in (span, step))
    else:
        span, size = (span, step) if b.known(rising) else (ix.sub(0, span), ix.sub(0, step))
    length = (
        ix.max(span, 0)
        if is_(size, 1)
        else ix.select(
            ix.compare("gt", span, 0), ix.add(ix.divide(ix.max(ix.sub(span, 1), 0), size), 1), 0
        )
    )

    def at(number: Index, cause: Origins) -> Any:
        value = ix.add(start, ix.mul(number, step))
        (first_low, first_high), (stop_low, stop_high) = ix.range(start), ix.range(stop)
        # The range holds only for a value of its own, not for one that exists outside the loop.
        if (
            not isinstance(value, int)
            and not isinstance(number, int)
            and b.known(rising) is not None
        ):
            ix.assume(
                value,
                *((first_low, stop_high - 1) if b.known(rising) else (stop_low + 1, first_high)),
            )
        return from_index(value, _both(origins, cause))

    return Series(length, at, origins)


def series_of(iterable: Any) -> Series:
    """Any iterable as a series. An iterator is used up by this."""
    if isinstance(iterable, Series):
        iterable.use()
        return iterable
    if isinstance(iterable, range):
        return _counting(iterable.start, iterable.stop, iterable.step)
    if isinstance(iterable, Array) and iterable.extents:
        return Series(
            iterable.extents[0], lambda k, _: iterable[from_index(k)], _known(iterable.extents[0])
        )  # type: ignore[index]
    if isinstance(iterable, GrownList):
        return Series(iterable.length, lambda k, _: iterable.at(k), _known(iterable.length))
    if isinstance(iterable, Traced):
        raise CompileError("a scalar cannot be iterated over", "loop over `range(...)` of it")
    items: Sequence[Any] = iterable if isinstance(iterable, list | tuple) else list(iterable)
    length = len(items)
    if length > _SHORT_LIST and (found := lists.table(items)):
        snapshot = list(items)
        return Series(
            length,
            lambda k, cause: snapshot[k] if isinstance(k, int) else lists.pick(found, k, cause),
        )

    def at(number: Index, _: Origins) -> Any:
        if len(items) != length:
            raise CompileError(
                "a list changes its length while it is looped over", "loop over a copy"
            )
        return items[number]

    return Series(length, at, is_fixed=True)


def _known(length: Index) -> Origins:
    return frozenset() if isinstance(length, int) else None


@implements(reversed)
def _reversed(iterable: Any) -> Series:
    ix, inner = current().b.index, series_of(iterable)
    last = ix.sub(inner.length, 1)

    def at(number: Index, cause: Origins) -> Any:
        place = ix.sub(last, number)
        if not isinstance(number, int):
            ix.assume(place, 0, ix.range(last)[1])
        return inner.at(place, _both(inner.origins, cause))

    return Series(inner.length, at, inner.origins, inner.is_fixed, is_iterator=True)


@implements(enumerate)
def _enumerate(iterable: Any, start: Any = 0) -> Series:
    inner = series_of(iterable)

    def at(number: Index, cause: Origins) -> Any:
        return scalars.binary("add", from_index(number, cause), start), inner.at(number, cause)

    return Series(inner.length, at, inner.origins, inner.is_fixed, is_iterator=True)


@implements(zip)
def _zip(*iterables: Any, strict: bool = False) -> Series:
    b, parts = current().b, list(map(series_of, iterables))
    length: Index = parts[0].length if parts else 0
    origins: Origins = frozenset()
    for part in parts:
        if strict:
            equal = b.index.compare("eq", part.length, parts[0].length)
            b.check(equal, ValueError, "zip() arguments have different lengths")
        length, origins = b.index.min(length, part.length), _both(origins, part.origins)
    return Series(
        length,
        lambda number, cause: tuple(part.at(number, cause) for part in parts),
        origins,
        any(part.is_fixed for part in parts),
        is_iterator=True,
    )


@implements(map)
def _map(function: Any, *iterables: Any) -> Series:
    inner = _zip(*iterables)
    return Series(
        inner.length,
        lambda number, cause: current().call(function, inner.at(number, cause), {}),
        inner.origins,
        inner.is_fixed,
        is_iterator=True,
    )
