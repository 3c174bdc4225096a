"""Generator expressions, `range`, `zip`, `itertools` and the like, as indexed iterables."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from loopgrad import staging
from loopgrad.frontend.control import lists, prelude
from loopgrad.frontend.control.iterables import (
    SHORT_ITERABLE,
    SHORT_LIST,
    EarlyRead,
    Filtered,
    IndexedIterable,
    Nested,
    Yielded,
    as_indexed,
    assume_range,
    check_unrolling,
    from_range,
    from_sequence,
)
from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.syntax.frames import Cell
from loopgrad.frontend.tracer.conversions import to_index
from loopgrad.frontend.tracer.dispatch import implements
from loopgrad.frontend.tracer.trace import MAX_UNROLL, Origins, current, natively
from loopgrad.frontend.tracer.values import Traced, from_index, merge_origins, origins_of
from loopgrad.ir.index import HIGHEST, Index


def _is_table(rows: tuple[Any, ...]) -> bool:
    """Whether these are tuples of indices, such as `itertools.combinations` of a range gives."""
    return all(
        type(row) is tuple
        and len(row) == len(rows[0])
        and all(type(n) is int and abs(n) <= HIGHEST for n in row)
        for row in rows
    )


def _table(rows: tuple[Any, ...]) -> IndexedIterable:
    columns = list(zip(*rows, strict=True))

    def at(number: Index, index_origins: Origins) -> Any:
        return tuple(lists.item_at(column, number, index_origins) for column in columns)

    return IndexedIterable(len(rows), at, is_iterator=True)


def _eagerly(collect: Callable[[], IndexedIterable]) -> IndexedIterable:
    """Compute all of an iterator's items now, recording what it read for `check_early_reads`."""
    trace, start = current(), current().tick()
    with trace.early():
        indexed = collect()
    slots = [slot for slot in dict.fromkeys(trace.read_early) if slot.birth < start]
    if not trace.is_early:
        trace.read_early.clear()
    # A variable that was assigned while collecting belongs to the iterator, so only later writes
    # count.
    end = trace.tick()
    reads = (EarlyRead(slot, end if isinstance(slot, Cell) else start) for slot in slots)
    return replace(indexed, is_iterator=True, read_early=tuple(reads))


def drained(iterator: Iterator[Any]) -> IndexedIterable:
    """One of Python's own iterators, run to its end."""

    def collect() -> IndexedIterable:
        items = tuple(itertools.islice(iterator, MAX_UNROLL + 1))
        if len(items) > SHORT_LIST and _is_table(items):
            items += tuple(itertools.islice(iterator, lists.MAX_LENGTH + 1 - len(items)))
            if len(items) <= lists.MAX_LENGTH and _is_table(items):
                return _table(items)
        check_unrolling(len(items))
        return from_sequence(current().register(items))

    return _eagerly(collect)


def _regular(indexed: IndexedIterable) -> IndexedIterable:
    """The same items without `Filtered` and `Nested`, so that each can be reached by index."""
    if indexed.is_regular:
        return indexed
    return _eagerly(lambda: from_sequence(current().call(prelude.list_, (indexed,), {})))


def mapped(indexed: IndexedIterable, function: Callable[[Any], Any]) -> IndexedIterable:
    """An iterator that applies a function to each item when that is reached."""

    def convert(item: Any) -> Any:
        if isinstance(item, Nested):
            return Nested(mapped(as_indexed(item.indexed), function))
        if isinstance(item, Yielded):
            return replace(item, convert=lambda value: convert(item.convert(value)))
        if isinstance(item, Filtered):
            return Filtered(item.holds, lambda: convert(item.item()))
        return function(item)

    return replace(
        indexed, at=lambda k, index_origins: convert(indexed.at(k, index_origins)), is_iterator=True
    )


@staging.native
def generate(clause: Callable[[Any], Any], source: Any, is_regular: bool) -> IndexedIterable:
    """A generator expression, given the function that stands for its first clause."""

    def begin() -> IndexedIterable:
        inner = as_indexed(source)
        is_short = isinstance(inner.length, int) and inner.length <= SHORT_ITERABLE
        is_fixed = inner.is_fixed or is_short
        made = mapped(inner, clause)
        return replace(made, is_fixed=is_fixed, is_regular=is_regular and inner.is_regular)

    made = begin()
    made.renew = begin if isinstance(source, list | GrownList) else None
    return made


@implements(range)
def _range(*bounds: Any) -> Any:
    if not any(isinstance(bound, Traced) for bound in bounds):
        return natively(range, *bounds)
    range(*[1] * len(bounds))  # Raises TypeError for a wrong number of arguments.
    return from_range(0, *bounds) if len(bounds) == 1 else from_range(*bounds)


@implements(itertools.count)
def _count(start: Any = 0, step: Any = 1) -> IndexedIterable:
    def at(number: Index, index_origins: Origins) -> Any:
        return start + from_index(number, index_origins) * step

    return IndexedIterable(HIGHEST, at, is_iterator=True)


@implements(itertools.repeat)
def _repeat(item: Any, times: Any = HIGHEST) -> IndexedIterable:
    length = current().b.index.max(to_index(times), 0)
    return IndexedIterable(length, lambda *_: item, origins_of(times), is_iterator=True)


@implements(itertools.cycle)
def _cycle(iterable: Any) -> IndexedIterable:
    items = tuple(iterable)

    def at(number: Index, index_origins: Origins) -> Any:
        return lists.item_at(items, current().b.index.remainder(number, len(items)), index_origins)

    return IndexedIterable(HIGHEST if items else 0, at, is_iterator=True)


@implements(itertools.islice)
def _islice(iterable: Any, *bounds: Any) -> IndexedIterable:
    """A prefix is lazy. Any other slice is eager, since Python computes the skipped items too."""
    is_regular = isinstance(iterable, IndexedIterable) and iterable.is_regular
    if not is_regular or len(bounds) != 1 or bounds[0] is None:
        with current().early():
            if isinstance(iterable, list | dict):
                current().look_at(iterable)
        known = [int(bound) if isinstance(bound, Traced) else bound for bound in bounds]
        return drained(natively(itertools.islice, iterable, *known))
    b, inner, stop = current().b, as_indexed(iterable), to_index(*bounds)
    b.check(b.index.compare("ge", stop, 0), ValueError, "islice() needs a count of at least 0")
    origins = merge_origins(inner.origins, origins_of(*bounds))
    length = b.index.max(b.index.min(stop, inner.length), 0)
    return replace(inner, length=length, origins=origins, is_iterator=True)


@implements(reversed)
def _reversed(iterable: Any) -> IndexedIterable:
    if isinstance(iterable, IndexedIterable) and iterable.is_iterator:
        raise TypeError("an iterator is not reversible")
    ix, inner = current().b.index, as_indexed(iterable)
    last = ix.sub(inner.length, 1)

    def at(number: Index, index_origins: Origins) -> Any:
        place = assume_range(ix.sub(last, number), 0, ix.range(last)[1])
        return inner.at(place, merge_origins(inner.origins, index_origins))

    return replace(inner, at=at, is_iterator=True)


@implements(enumerate)
def _enumerate(iterable: Any, start: Any = 0) -> IndexedIterable:
    inner, first = as_indexed(iterable), from_index(to_index(start), origins_of(start))
    if not inner.is_regular:
        count = Cell("the count of `enumerate`", first, place=current().spans[-1:])

        def numbered(item: Any) -> Any:
            count.set((number := count.get()) + 1)
            return number, item

        return mapped(inner, numbered)

    def at(number: Index, index_origins: Origins) -> Any:
        return from_index(number, index_origins) + first, inner.at(number, index_origins)

    return replace(inner, at=at, is_iterator=True)


@implements(zip)
def _zip(*iterables: Any, strict: bool = False) -> IndexedIterable:
    b, parts = current().b, [_regular(as_indexed(each)) for each in iterables]
    length: Index = parts[0].length if parts else 0
    origins: Origins = frozenset()
    for part in parts:
        if strict:
            equal = b.index.compare("eq", part.length, parts[0].length)
            b.check(equal, ValueError, "zip() arguments have different lengths")
        length, origins = b.index.min(length, part.length), merge_origins(origins, part.origins)
    return IndexedIterable(
        length,
        lambda number, index_origins: tuple(part.at(number, index_origins) for part in parts),
        origins,
        is_fixed=any(part.is_fixed for part in parts),
        lists=tuple(each for part in parts for each in part.lists),
        read_early=tuple(each for part in parts for each in part.read_early),
        endings=tuple(each for part in parts for each in part.endings),
        is_iterator=True,
    )


@implements(filter)
def _filter(function: Any, iterable: Any) -> Any:
    return current().call(prelude.filter_, (function, iterable), {})


@implements(map)
def _map(function: Any, *iterables: Any) -> IndexedIterable:
    if len(iterables) == 1:
        return mapped(as_indexed(*iterables), lambda item: current().call(function, [item], {}))
    return mapped(_zip(*iterables), lambda items: current().call(function, items, {}))
