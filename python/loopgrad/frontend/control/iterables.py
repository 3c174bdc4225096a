"""The iterables that `for` can trace: anything with a length and an item at each index."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

from mlir import ir

from loopgrad import staging
from loopgrad.dtypes import BOOL
from loopgrad.errors import CompileError
from loopgrad.frontend.control import lists, prelude
from loopgrad.frontend.control.instances import Attributes
from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.control.references import for_each_object
from loopgrad.frontend.syntax.frames import Cell, Closure, Partial
from loopgrad.frontend.tracer import merged_values, scalars
from loopgrad.frontend.tracer.conversions import to_index
from loopgrad.frontend.tracer.dispatch import method
from loopgrad.frontend.tracer.objects import Reference
from loopgrad.frontend.tracer.trace import (
    MAX_UNROLL,
    CannotUnroll,
    Limitation,
    Origins,
    current,
    refuse,
)
from loopgrad.frontend.tracer.values import (
    TOO_WIDE,
    Array,
    Traced,
    from_index,
    merge_origins,
    origins_of,
    python_type,
)
from loopgrad.ir import walk
from loopgrad.ir.index import HIGHEST, LOWEST, Index, is_

# A list of numbers longer than this is looped over rather than unrolled.
SHORT_LIST = 32
_EXHAUSTED = HIGHEST // 2  # A position past every end, which `next` can still add to.
SHORT_ITERABLE = 16
"""A comprehension or a generator over at most this many items is unrolled."""


@staging.native
@dataclass
class Filtered:
    """Stands for one item of an iterable if a condition holds, and for no item otherwise."""

    holds: Any
    item: Callable[[], Any]


@staging.native
@dataclass
class Nested:
    """Stands, in an iterable, for all the items of another iterable."""

    indexed: IndexedIterable


@dataclass
class Yielded:
    """Stands, in an iterable, for all that a call of a generator function yields."""

    function: Closure
    arguments: dict[str, Any]
    convert: Callable[[Any], Any]
    """Gives the item that stands for each of those values."""


class EarlyRead(NamedTuple):
    """A storage, a list or a variable that an iterator has read sooner than Python would."""

    slot: Any
    time: int


@dataclass(eq=False)
class IndexedIterable:
    length: Index
    at: Callable[[Index, Origins], Any]
    """Computes the item at an index. It is also given the origins of that index."""
    origins: Origins = frozenset()
    """The origins of the length."""
    is_fixed: bool = False
    """Whether the indices must be constants, so that a loop over it is unrolled."""
    lists: tuple[tuple[list[Any], Index], ...] = ()
    """The lists that it iterates over, each with the length that the list must keep."""
    is_iterator: bool = False
    is_regular: bool = True
    """Whether no item is `Filtered`, `Nested` or `Yielded`."""
    yields: bool = False
    """Whether its items come from a generator function, and so may be endless."""
    read_early: tuple[EarlyRead, ...] = ()
    endings: tuple[Callable[[Index, ir.Value], None], ...] = ()
    """What follows a loop over it. Each takes the length, and whether the loop reached that."""
    renew: Callable[[], IndexedIterable] | None = field(default=None, init=False)
    """For a generator over a list: makes the iterable again, for the list's present length."""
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
        rest.end(current().b.constant(True, BOOL))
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

    def fields(self) -> dict[str, Any]:
        """The arguments that make an iterable of the same items, which is not an iterator."""
        found = {f.name: getattr(self, f.name) for f in fields(IndexedIterable) if f.init}
        return found | {"is_iterator": False}

    def end(self, is_complete: ir.Value) -> None:
        for ending in self.endings:
            ending(self.length, is_complete)

    def rest(self) -> IndexedIterable:
        """The remaining items, as an iterable that is not an iterator."""
        ix, taken = current().b.index, self._taken()
        source, start = self.renew() if self.renew else self, to_index(taken)
        whole = IndexedIterable(**source.fields())
        if is_(start, 0):
            whole.check_lists(current().b.constant(True, BOOL))
            return whole
        origins = origins_of(taken)

        def at(number: Index, index_origins: Origins) -> Any:
            return whole.at(ix.add(start, number), merge_origins(origins, index_origins))

        is_over = isinstance(start, int) and start >= _EXHAUSTED
        length = 0 if is_over else ix.max(ix.sub(whole.length, start), 0)
        return replace(whole, length=length, at=at, origins=merge_origins(origins, whole.origins))

    def use(self) -> IndexedIterable:
        """The remaining items, for a consumer that may take any number of them."""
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
        """Refuse if something that was read early has changed. Call it after the last item."""
        if any(slot.last_write > time for slot, time in self.read_early):
            raise CompileError(
                "this goes through items while something that its iterator reads is changed",
                "loop over `range(...)` and index the array, or iterate over a copy of it",
            )

    def check_lists(self, goes_on: ir.Value) -> None:
        """Check after an iteration that no list changed length, since only Python follows that."""
        b, problem = current().b, "a list changes its length while it is looped over"
        for items, length in self.lists:
            kept = b.index.compare("eq", merged_values.length_of(items), length)
            if b.known(goes_on) and b.known(kept) is not None and not b.known(kept):
                raise CompileError(problem, "use `while` with an index, or loop over a copy")
            b.check(b.either(kept, b.negate(goes_on)), RuntimeError, Limitation(problem))


def _used_again(when: str) -> CompileError:
    return CompileError(
        f"this iterator is used a second time, {when}",
        "make it where it is used, or keep its items with `list(...)` and index that",
    )


def _flattened(item: Any) -> Iterator[Any]:
    if isinstance(item, Nested):
        yield from item.indexed
    elif isinstance(item, Yielded):
        source = IndexedIterable(1, lambda *_: item, is_fixed=True, is_regular=False)
        items = current().call(prelude.list_, (source,), {})
        yield from GrownList(items) if merged_values.tensor_list_of(items) else items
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
    """Convert any iterable. This uses up an iterator."""
    if isinstance(iterable, IndexedIterable):
        return iterable.use()
    if isinstance(iterable, range):
        return from_range(iterable.start, iterable.stop, iterable.step)
    if isinstance(iterable, Array) and iterable.extents:
        return _from_array(iterable)
    if isinstance(iterable, Traced):
        raise CompileError("a scalar cannot be iterated over", "loop over `range(...)` of it")
    if isinstance(iterable, GrownList):
        return from_sequence(iterable.target)
    if isinstance(iterable, list | tuple):
        return from_sequence(iterable)
    if isinstance(iterable, Reference):
        return as_indexed(for_each_object(iterable, tuple))
    if isinstance(iterable, Attributes):
        return as_indexed(_iterator_of(iterable))
    # A view of a dict shows each value as it is when the iteration reaches it.
    return IndexedIterable(len(iterable), lambda k, _: list(iterable)[k], is_fixed=True)


def _iterator_of(iterable: Attributes) -> Any:
    if not hasattr(iterable.real_class, "__iter__") and hasattr(iterable.real_class, "__getitem__"):
        return current().call(prelude.by_index, (iterable,), {})
    if not isinstance(found := iterable.special("iter"), Attributes):
        return found
    return current().call(prelude.resumed, (Partial(prelude.step_object, (found,), {}),), {})


def _origins_of(length: Index) -> Origins:
    return frozenset() if isinstance(length, int) else None


def _from_array(array: Any) -> IndexedIterable:
    def at(number: Index, _: Origins) -> Any:
        return array[from_index(number)]

    return IndexedIterable(array.extents[0], at, _origins_of(array.extents[0]))


@method("__iter__")
def _iterate(array: Array) -> Iterator[Any]:
    return iter(as_indexed(array))


def from_sequence(items: list[Any] | tuple[Any, ...]) -> IndexedIterable:
    length = merged_values.length_of(items)
    is_long = len(items) > SHORT_LIST and lists.number_aval(items)
    return IndexedIterable(
        length,
        lambda number, index_origins: lists.item_at(items, number, index_origins),
        _origins_of(length),
        is_fixed=not (is_long or merged_values.tensor_list_of(items)),
        lists=((items, length),) if isinstance(items, list) else (),
    )


def assume_range(value: Index, low: int, high: int) -> Index:
    """Record the range that `value` has because the current iteration runs.

    Index arithmetic can simplify to a value from before the loop. That value also exists when no
    iteration runs, so it gets no range.
    """
    trace = current()
    if not isinstance(value, int) and trace.regions:
        op = walk.definer(value)
        if (value.owner if op is None else op.block) == trace.regions[-1].block:
            trace.b.index.assume(value, low, high)
    return value


def _count_of(start: Index, stop: Index, step: Index, rising: ir.Value) -> Index:
    b = current().b
    ix, known = b.index, b.known(rising)
    span = to_index(scalars.binary("sub", from_index(stop), from_index(start)))
    if not known and ix.range(span)[0] == LOWEST:  # A falling range negates its span.
        b.check(b.either(rising, ix.compare("ne", span, LOWEST)), OverflowError, TOO_WIDE)
    if known is None:
        span, step = (ix.select(rising, n, ix.sub(0, n)) for n in (span, step))
    elif not known:
        span, step = ix.sub(0, span), ix.sub(0, step)
    if is_(step, 1):
        return ix.max(span, 0)
    count = ix.add(ix.divide(ix.sub(ix.max(span, 1), 1), step), 1)
    return ix.select(ix.compare("gt", span, 0), count, 0)


def from_range(first: Any, end: Any, stride: Any = 1) -> IndexedIterable:
    b, origins = current().b, origins_of(first, end, stride)
    ix, (start, stop, step) = b.index, map(to_index, (first, end, stride))
    b.check(ix.compare("ne", step, 0), ValueError, "range() arg 3 must not be zero")
    rising = ix.compare("gt", step, 0)

    def at(number: Index, index_origins: Origins) -> Any:
        value = ix.add(start, ix.mul(number, step))
        if b.known(rising):
            assume_range(value, ix.range(start)[0], ix.range(stop)[1] - 1)
        elif b.known(rising) is not None:
            assume_range(value, ix.range(stop)[0] + 1, ix.range(start)[1])
        return from_index(value, merge_origins(origins, index_origins))

    return IndexedIterable(_count_of(start, stop, step, rising), at, origins)
