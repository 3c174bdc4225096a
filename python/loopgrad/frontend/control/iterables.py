"""What `for` iterates over: anything with a length and an item at each number."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

from mlir import ir

from loopgrad import staging
from loopgrad.dtypes import BOOL
from loopgrad.errors import CompileError
from loopgrad.frontend.control import lists, prelude
from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.syntax.frames import Cell
from loopgrad.frontend.tracer import abstract_values, scalars
from loopgrad.frontend.tracer.trace import (
    MAX_UNROLL,
    CannotUnroll,
    Origins,
    current,
    natively,
    refuse,
)
from loopgrad.frontend.tracer.values import (
    METHODS,
    Array,
    Traced,
    from_index,
    implements,
    merge_origins,
    method,
    origins_of,
    python_type,
    to_index,
)
from loopgrad.ir import walk
from loopgrad.ir.index import HIGHEST, Index, is_

# A list of numbers longer than this is looped over rather than unrolled.
_SHORT_LIST = 32
_EXHAUSTED = HIGHEST // 2  # A position past every end, which `next` can still add to.
SHORT_ITERABLE = 16
"""A comprehension or a generator over at most this many items is unrolled."""


@staging.native
@dataclass
class Filtered:
    """In place of an item of an iterable: one item if a condition holds, and otherwise none."""

    holds: Any
    item: Callable[[], Any]


@staging.native
@dataclass
class Nested:
    """In place of an item of an iterable: all the items of another."""

    indexed: IndexedIterable


class EarlyRead(NamedTuple):
    """A storage, a list or a variable that an iterator has read sooner than Python would."""

    slot: Any
    time: int


@dataclass(eq=False)
class IndexedIterable:
    length: Index
    at: Callable[[Index, Origins], Any]
    """The item with a number, given what decides that number. It is computed by this call."""
    origins: Origins = frozenset()
    """What decides the length."""
    is_fixed: bool = False
    """Whether the numbers must be constants."""
    lists: tuple[tuple[list[Any], Index], ...] = ()
    """The lists that it goes through, each with the length that it must keep."""
    is_iterator: bool = False
    is_regular: bool = True
    """Whether no item is `Filtered` or `Nested`."""
    read_early: tuple[EarlyRead, ...] = ()
    renew: Callable[[], IndexedIterable] | None = field(default=None, init=False)
    """For a generator over a list: the same iterable, for the length that the list has by now."""
    _shown = "an iterator"

    def __post_init__(self) -> None:
        if self.is_iterator:
            self._position = Cell("the position of an iterator", 0, place=current().spans[-1:])
            """How many items have been taken. None if that is not known."""

    def unrolled_length(self) -> int:
        if not isinstance(self.length, int):
            refuse(
                self.origins,
                "this loop must be unrolled, but its length depends on run-time data",
                "loop over arrays rather than over lists or tuples of them",
            )
        return self.length

    def __len__(self) -> int:
        if self.is_iterator:
            raise TypeError("an iterator has no len()")
        return self.unrolled_length()

    def __iter__(self) -> Iterator[Any]:
        """For Python's own code, such as `tuple` or `itertools`, which may stop at any item."""
        rest = as_indexed(self)
        length = rest.unrolled_length()
        check_unrolling(0 if current().is_early else length)
        for number in range(length):
            check_unrolling(number)
            yield from _flattened(rest.at(number, frozenset()))
            rest.check_lists(current().b.constant(True, BOOL))
        rest.check_early_reads()
        self.mark_exhausted()

    def __eq__(self, other: object) -> bool:
        refuse(self.origins, "a range or an iterator cannot be compared", "compare its bounds")

    def __getitem__(self, key: object) -> Any:
        refuse(self.origins, "a range or an iterator cannot be indexed", "make it a list first")

    __hash__ = object.__hash__

    def _taken(self) -> Any:
        position = self._position.get() if self.is_iterator else 0
        if python_type(position) is not int:
            raise _used_again("after a loop that may have left some items")
        return position

    def rest(self) -> IndexedIterable:
        """The items that are left, as an iterable that is no iterator."""
        ix, taken = current().b.index, self._taken()
        source, start = self.renew() if self.renew else self, to_index(taken)
        parts = {f.name: getattr(source, f.name) for f in fields(IndexedIterable) if f.init}
        parts["is_iterator"] = False
        whole = IndexedIterable(**parts)
        if is_(start, 0):
            whole.check_lists(current().b.constant(True, BOOL))
            return whole
        origins = origins_of(taken)

        def at(number: Index, cause: Origins) -> Any:
            return whole.at(ix.add(start, number), merge_origins(origins, cause))

        is_over = isinstance(start, int) and start >= _EXHAUSTED
        length = 0 if is_over else ix.max(ix.sub(whole.length, start), 0)
        return replace(whole, length=length, at=at, origins=merge_origins(origins, whole.origins))

    def use(self) -> IndexedIterable:
        """The items that are left, for a consumer that may take any number of them."""
        found = self.rest()
        if self.is_iterator:
            if any(start > self._position.birth for start in current().loop_starts()):
                raise _used_again("by the next iteration of a loop")
            self._position.set(None)
        return found

    def advance(self) -> None:
        """Note that `next` is about to take one item."""
        self._position.set(self._taken() + 1)

    def mark_exhausted(self) -> None:
        if self.is_iterator:
            self._position.set(_EXHAUSTED)

    def check_early_reads(self) -> None:
        """Call once the items have been used."""
        if any(slot.last_write > time for slot, time in self.read_early):
            raise CompileError(
                "this goes through items while something that its iterator reads is changed",
                "loop over `range(...)` and index the array, or iterate over a copy of it",
            )

    def check_lists(self, goes_on: ir.Value) -> None:
        """Call after an iteration. Python would follow a list's new length, and this does not."""
        b, problem = current().b, "a list changes its length while it is looped over"
        for items, length in self.lists:
            kept = b.index.compare("eq", abstract_values.length_of(items), length)
            if b.known(goes_on) and b.known(kept) is not None and not b.known(kept):
                raise CompileError(problem, "use `while` with an index, or loop over a copy")
            b.check(b.either(kept, b.negate(goes_on)), RuntimeError, problem)


def _used_again(when: str) -> CompileError:
    return CompileError(
        f"this iterator is used a second time, {when}",
        "make it where it is used, or keep its items with `list(...)` and index that",
    )


def _flattened(item: Any) -> Iterator[Any]:
    if isinstance(item, Nested):
        yield from item.indexed
    elif not isinstance(item, Filtered):
        yield item
    elif item.holds:
        yield from _flattened(item.item())


def check_unrolling(count: int) -> None:
    if count > MAX_UNROLL:
        raise CannotUnroll(
            f"this would unroll to more than {MAX_UNROLL:,} iterations",
            "keep the data in arrays, which a loop can index without unrolling",
        )


def as_indexed(iterable: Any) -> IndexedIterable:
    """Any iterable as an iterable. An iterator is used up by this."""
    if isinstance(iterable, IndexedIterable):
        return iterable.use()
    if isinstance(iterable, range):
        return _counting(iterable.start, iterable.stop, iterable.step)
    if isinstance(iterable, Array) and iterable.extents:
        return _rows(iterable)
    if isinstance(iterable, Traced):
        raise CompileError("a scalar cannot be iterated over", "loop over `range(...)` of it")
    if isinstance(iterable, GrownList):
        return _items(iterable.target)
    if isinstance(iterable, list | tuple):
        return _items(iterable)
    # The views of a dict show the values that it has when each is reached.
    return IndexedIterable(len(iterable), lambda k, _: list(iterable)[k], is_fixed=True)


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

    def at(number: Index, cause: Origins) -> Any:
        return tuple(lists.item_at(column, number, cause) for column in columns)

    return IndexedIterable(len(rows), at, is_iterator=True)


def _eagerly(collect: Callable[[], IndexedIterable]) -> IndexedIterable:
    """An iterator whose items are all computed now. It is refused later if that can be seen."""
    trace, start = current(), current().tick()
    with trace.early():
        indexed = collect()
    slots = [slot for slot in dict.fromkeys(trace.read_early) if slot.birth < start]
    if not trace.is_early:
        trace.read_early.clear()
    # A variable that was set meanwhile is the iterator's own.
    end = trace.tick()
    reads = (EarlyRead(slot, end if isinstance(slot, Cell) else start) for slot in slots)
    return replace(indexed, is_iterator=True, read_early=tuple(reads))


def drained(iterator: Iterator[Any]) -> IndexedIterable:
    """One of Python's own iterators, run to its end."""

    def collect() -> IndexedIterable:
        items = tuple(itertools.islice(iterator, MAX_UNROLL + 1))
        if len(items) > _SHORT_LIST and _is_table(items):
            items += tuple(itertools.islice(iterator, lists.MAX_LENGTH + 1 - len(items)))
            if len(items) <= lists.MAX_LENGTH and _is_table(items):
                return _table(items)
        check_unrolling(len(items))
        return _items(current().register(items))

    return _eagerly(collect)


def _regular(indexed: IndexedIterable) -> IndexedIterable:
    """The same items, each of which can be had by its number."""
    if indexed.is_regular:
        return indexed
    return _eagerly(lambda: _items(current().call(prelude.list_, (indexed,), {})))


def _mapped(indexed: IndexedIterable, function: Callable[[Any], Any]) -> IndexedIterable:
    """An iterator that applies a function to each item when that is reached."""

    def convert(item: Any) -> Any:
        if isinstance(item, Nested):
            return Nested(_mapped(as_indexed(item.indexed), function))
        if isinstance(item, Filtered):
            return Filtered(item.holds, lambda: convert(item.item()))
        return function(item)

    return replace(indexed, at=lambda k, cause: convert(indexed.at(k, cause)), is_iterator=True)


@staging.native
def generate(clause: Callable[[Any], Any], source: Any, is_regular: bool) -> IndexedIterable:
    """A generator expression, given the function that stands for its first clause."""

    def begin() -> IndexedIterable:
        inner = as_indexed(source)
        is_short = isinstance(inner.length, int) and inner.length <= SHORT_ITERABLE
        is_fixed = inner.is_fixed or is_short
        mapped = _mapped(inner, clause)
        return replace(mapped, is_fixed=is_fixed, is_regular=is_regular and inner.is_regular)

    made = begin()
    made.renew = begin if isinstance(source, list | GrownList) else None
    return made


def _origins_of(length: Index) -> Origins:
    return frozenset() if isinstance(length, int) else None


def _rows(array: Array) -> IndexedIterable:
    def at(number: Index, _: Origins) -> Any:
        return METHODS["__getitem__"](array, from_index(number))

    return IndexedIterable(array.extents[0], at, _origins_of(array.extents[0]))


@method("__iter__")
def _iterate(array: Array) -> Iterator[Any]:
    return iter(as_indexed(array))


def _items(items: list[Any] | tuple[Any, ...]) -> IndexedIterable:
    length = abstract_values.length_of(items)
    is_long = len(items) > _SHORT_LIST and lists.number_aval(items)
    return IndexedIterable(
        length,
        lambda number, cause: lists.item_at(items, number, cause),
        _origins_of(length),
        is_fixed=not (is_long or abstract_values.tensor_list_of(items)),
        lists=((items, length),) if isinstance(items, list) else (),
    )


def _bounded(value: Index, low: int, high: int) -> Index:
    """Note a range that holds because an iteration runs.

    Arithmetic can cancel to a value from before the loop, of which that says nothing.
    """
    trace = current()
    if not isinstance(value, int) and trace.regions:
        op = walk.definer(value)
        if (value.owner if op is None else op.block) == trace.regions[-1].block:
            trace.b.index.assume(value, low, high)
    return value


@implements(range)
def _range(*bounds: Any) -> Any:
    if not any(isinstance(bound, Traced) for bound in bounds):
        return natively(range, *bounds)
    range(*[1] * len(bounds))  # Checks their number.
    return _counting(0, *bounds) if len(bounds) == 1 else _counting(*bounds)


def _count_of(start: Index, stop: Index, step: Index, rising: ir.Value) -> Index:
    ix, known = current().b.index, current().b.known(rising)
    span = to_index(scalars.binary("sub", from_index(stop), from_index(start)))
    if known is None:
        span, step = (ix.select(rising, n, ix.sub(0, n)) for n in (span, step))
    elif not known:
        span, step = ix.sub(0, span), ix.sub(0, step)
    if is_(step, 1):
        return ix.max(span, 0)
    count = ix.add(ix.divide(ix.sub(ix.max(span, 1), 1), step), 1)
    return ix.select(ix.compare("gt", span, 0), count, 0)


def _counting(first: Any, end: Any, stride: Any = 1) -> IndexedIterable:
    b, origins = current().b, origins_of(first, end, stride)
    ix, (start, stop, step) = b.index, map(to_index, (first, end, stride))
    b.check(ix.compare("ne", step, 0), ValueError, "range() arg 3 must not be zero")
    rising = ix.compare("gt", step, 0)

    def at(number: Index, cause: Origins) -> Any:
        value = ix.add(start, ix.mul(number, step))
        if b.known(rising):
            _bounded(value, ix.range(start)[0], ix.range(stop)[1] - 1)
        elif b.known(rising) is not None:
            _bounded(value, ix.range(stop)[0] + 1, ix.range(start)[1])
        return from_index(value, merge_origins(origins, cause))

    return IndexedIterable(_count_of(start, stop, step, rising), at, origins)


@implements(itertools.count)
def _count(start: Any = 0, step: Any = 1) -> IndexedIterable:
    def at(number: Index, cause: Origins) -> Any:
        return start + from_index(number, cause) * step

    return IndexedIterable(HIGHEST, at, is_iterator=True)


@implements(itertools.repeat)
def _repeat(item: Any, times: Any = HIGHEST) -> IndexedIterable:
    length = current().b.index.max(to_index(times), 0)
    return IndexedIterable(length, lambda *_: item, origins_of(times), is_iterator=True)


@implements(itertools.cycle)
def _cycle(iterable: Any) -> IndexedIterable:
    items = tuple(iterable)

    def at(number: Index, cause: Origins) -> Any:
        return lists.item_at(items, current().b.index.remainder(number, len(items)), cause)

    return IndexedIterable(HIGHEST if items else 0, at, is_iterator=True)


@implements(itertools.islice)
def _islice(iterable: Any, *bounds: Any) -> IndexedIterable:
    """A prefix is lazy. Otherwise there are items to skip, which Python computes all the same."""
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

    def at(number: Index, cause: Origins) -> Any:
        place = _bounded(ix.sub(last, number), 0, ix.range(last)[1])
        return inner.at(place, merge_origins(inner.origins, cause))

    return replace(inner, at=at, is_iterator=True)


@implements(enumerate)
def _enumerate(iterable: Any, start: Any = 0) -> IndexedIterable:
    inner, first = as_indexed(iterable), from_index(to_index(start), origins_of(start))
    if not inner.is_regular:
        count = Cell("the count of `enumerate`", first, place=current().spans[-1:])

        def numbered(item: Any) -> Any:
            count.set((number := count.get()) + 1)
            return number, item

        return _mapped(inner, numbered)

    def at(number: Index, cause: Origins) -> Any:
        return from_index(number, cause) + first, inner.at(number, cause)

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
        lambda number, cause: tuple(part.at(number, cause) for part in parts),
        origins,
        is_fixed=any(part.is_fixed for part in parts),
        lists=tuple(each for part in parts for each in part.lists),
        read_early=tuple(each for part in parts for each in part.read_early),
        is_iterator=True,
    )


@implements(map)
def _map(function: Any, *iterables: Any) -> IndexedIterable:
    if len(iterables) == 1:
        return _mapped(as_indexed(*iterables), lambda item: current().call(function, [item], {}))
    return _mapped(_zip(*iterables), lambda items: current().call(function, items, {}))
