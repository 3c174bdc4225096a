"""The memory behind arrays, as a changing SSA value.

Views of one array share a Storage, so they see each other's writes. A name that is rebound in a
run-time loop or branch gets a new Storage, which at run time may or may not be the same memory as
an older one. Each is then in the other's may-alias set. Where both are whole arrays, a run-time
flag says whether they are the same, and a write to one is copied to the other when that is next
read. Otherwise the write invalidates the other, and reading that stale storage is a CompileError.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Literal, NamedTuple, NoReturn, TypeAlias

from mlir import ir

from loopgrad.dtypes import BOOL, DType
from loopgrad.errors import CompileError, Span
from loopgrad.frontend.tracer.trace import Origins, current, prefer_static, refuse
from loopgrad.ir import control, tensor
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of, shape_of

if TYPE_CHECKING:
    from loopgrad.frontend.tracer.placements import Placement
    from loopgrad.frontend.tracer.values import Array
    from loopgrad.frontend.tracer.views import Move

Aliasing: TypeAlias = "ir.Value | bool | None"
"""Whether two arrays are the same memory: known, a run-time flag, or None if they may overlap."""

# Each flag costs a result on every later branch and loop, so their number is capped.
MAX_FLAGS = 8
_MAX_CONSTANT_READS = 8


class AliasError(CompileError):
    def __init__(self, written_at: Span | None = None) -> None:
        where = f" (on line {written_at.line})" if written_at else ""
        super().__init__(
            f"this array may share memory with another that is written in place{where}, depending "
            "on the path taken at run time",
            "give it memory of its own with `.copy()` where it is bound or appended",
        )


class Content(NamedTuple):
    value: ir.Value
    time: int
    behind: tuple[Storage, ...] = ()
    """The aliases that were written after `value` was stored, the latest last."""
    stale: Span | Literal[False] | None = False
    """Where the write that invalidated the storage is. False if it is valid."""


class Storage:
    def __init__(self, value: ir.Value, element: DType, *, outermost: bool = False) -> None:
        """With `outermost`, the storage counts as older than every loop and branch."""
        trace = current()
        self.number = trace.tick()
        self.birth, self.region = (0, None) if outermost else (self.number, trace.innermost)
        self.initial, self.state = value, Content(value, self.birth)
        self.hoisted_from: dict[int, Origins] = {}
        """The start of each loop that is taken not to write it, and the key that withdraws that."""
        assert element_of(value) == element.signless, (value.type, element)
        self.element = element
        self.extents = list(tensor.extents(trace.b, value))
        self.last_read = -1
        self.last_write = -1
        self.first_write = 0
        """The earliest time at which a write may have run: in a loop, the loop's start."""
        self.written_at: Span | None = None
        self.refusal: CompileError | None = None
        """Why it cannot be written."""
        self.row_major = True
        """Whether NumPy would certainly lay it out in C order, given arguments in C order."""
        self.has_gaps = False
        """Whether it may stand for a view with gaps, of which NumPy's reshaping makes a copy."""
        self.reshaped = False
        """Whether a reshaped view of it was made, which needs C order to be a view."""
        self.is_threaded = False
        """Whether a transformed function's writes to it count outside, as a generator's do."""
        self.must_be_apart = False
        """Whether the trace is wrong if it is an input that overlaps another input."""
        self.is_overwritten = False
        """Whether every call writes all of its elements."""
        self.has_exact_writes = True
        """Whether each insertion into it covers only elements that the program writes."""
        self.made_from: tuple[Array, tuple[Move, ...]] | None = None
        """The array that NumPy may make this one a view of, and how."""
        self.is_merged = False
        """Whether it stands for different arrays on different paths."""
        self.placement: Placement | None = None
        """For a merged storage, which view of which storage it is, if that is tracked."""
        self.parts: tuple[Storage, Storage] | None = None
        """If it holds one part of a complex array, the storages of both."""
        self._may_alias: dict[Storage, Aliasing] = {}

    @property
    def may_alias(self) -> dict[Storage, Aliasing]:
        """The may-alias set, without storages that this path lacks, such as the other arm's."""
        self._may_alias = {
            other: flag
            for other, flag in self._may_alias.items()
            if not (other.region and other.region.closed)
        }
        is_open = current().is_open
        return {other: flag for other, flag in self._may_alias.items() if is_open(other.region)}

    def link(self, other: Storage, aliasing: Aliasing) -> None:
        if other is not self and aliasing is not False:
            self._may_alias[other] = other._may_alias[self] = aliasing

    def aliasing(self, other: Storage) -> Aliasing:
        return other is self or self._may_alias.get(other, False)

    def raw(self) -> ir.Value:
        """The value last stored, or its block argument in a loop that was entered since."""
        trace, value = current(), self.state.value
        for region in trace.regions:
            if region.is_loop and region.start > self.state.time:
                if self not in region.placeholders:
                    region.placeholders[self] = region.block.add_argument(
                        value.type, trace.b.location
                    )
                value = region.placeholders[self]
                if None in shape_of(value):
                    trace.b.extents[value] = self.extents
        return value

    def catch_up(self) -> ir.Value:
        """The value, after copying in each written alias that is this memory at run time."""
        value, trace = self.raw(), current()
        if self.state.behind:
            for other in self.state.behind:
                value = copy_if(self._may_alias[other], other.raw(), value)
            self.store(value)
        trace.lagging.pop(self, None)
        return value

    def read(self) -> ir.Value:
        if self.state.stale is not False:
            raise AliasError(self.state.stale)
        trace = current()
        self.last_read = trace.tick()
        if trace.is_early:
            trace.read_early.append(self)
        return self.catch_up()

    def store(self, value: ir.Value) -> None:
        """Set the value, without updating the aliases."""
        trace = current()
        if None in shape_of(value):
            trace.b.extents[value] = self.extents
        trace.assign(self, Content(value, trace.tick(), (), self.state.stale))

    def check_writable(self) -> None:
        if self.refusal:
            raise self.refusal
        if self.reshaped and self.has_gaps:
            raise CompileError(
                "this array is reshaped and written in place, but on some path it is a view with "
                "gaps",
                "give it memory of its own with `.copy()` where it is bound",
            )

    def write(self, value: ir.Value) -> None:
        self.check_writable()
        trace = current()
        self.store(tensor.cast(trace.b, value, shape_of(self.state.value)))
        self._note_write(trace.spans[-1] if trace.spans else None)
        if self.reshaped and len(self.extents) > 1:
            trace.needs_row_major = self.written_at
        for other in self.may_alias:
            other.reshaped |= self.reshaped
            other.has_exact_writes &= self.has_exact_writes
            other.fall_behind(self)

    def _note_write(self, span: Span | None) -> None:
        self.written_at, self.last_write, self.must_be_apart = span, current().tick(), True
        loops = [start for start in current().loop_starts() if start > self.birth]
        self.first_write = self.first_write or min([*loops, self.last_write])
        for start in loops:
            prefer_static(self.hoisted_from.get(start))

    def fall_behind(self, other: Storage) -> None:
        """Record a write to an alias: copy it in on the next read, or else become stale."""
        trace = current()
        self._note_write(other.written_at)
        if self._may_alias[other] is None:
            self.invalidate(other.written_at)
        else:
            behind = (*(each for each in self.state.behind if each is not other), other)
            trace.assign(self, self.state._replace(behind=behind))
            trace.lagging[self] = None

    def invalidate(self, written_at: Span | None) -> None:
        current().assign(self, self.state._replace(stale=written_at))


class Stateful:
    """A random generator, as a constant of the trace. All that changes is in a threaded storage."""

    _is_plain = True

    def __init__(self, storage: Storage) -> None:
        self.move_to(storage)

    def move_to(self, storage: Storage) -> Stateful:
        """Keep the state in this storage from now on."""
        self._storage, storage.is_threaded = storage, True
        return self

    def open_storage(self) -> Storage:
        """Its storage, or an error if this point of the program cannot use that."""
        raise NotImplementedError

    def description(self) -> tuple[str, str]:
        """The names of its class and of its bit generator's."""
        raise NotImplementedError

    def duplicate(self, *, deep: bool) -> Stateful:
        """What `copy.copy` or `copy.deepcopy` gives."""
        raise NotImplementedError


class AliasToken(Storage):
    """A storage with no content. A write to any array in a tensor list invalidates its token."""

    def __init__(self, origins: Origins = None) -> None:
        super().__init__(current().b.constant(False, BOOL), BOOL, outermost=True)
        self.origins = origins
        """What would have to be known when compiling for the list to stay a Python list."""
        self.sources: frozenset[Hashable] = frozenset()
        """Where the objects come from that the list holds copies of."""

    def invalidate(self, written_at: Span | None) -> None:
        if self.sources:  # Objects are meant to be changed, which copies of them do not allow.
            for remedy in (self.origins, self.sources):
                prefer_static(remedy, AliasError(written_at))
        super().invalidate(written_at)

    def refuse(self, message: str, hint: str) -> NoReturn:
        # If it cannot be a Python list, it may help that it holds references to its objects.
        can_unroll = self.origins and not self.origins <= current().static
        refuse(self.origins if can_unroll else self.sources, message, hint)


class StackedToken(AliasToken):
    """The token of a list from outside the trace, whose items were copied into arrays."""

    def __init__(self, count: Index) -> None:
        super().__init__()
        self.count = count
        self._positions: set[int] = set()

    def note_read_at(self, position: int) -> None:
        """Refuse to go through the items one by one, which is faster if they are not stacked."""
        self._positions.add(position)
        if len(self._positions) > _MAX_CONSTANT_READS:
            self.refuse("this takes the items of a list one by one", "loop over the list")


def flag(aliasing: Aliasing) -> ir.Value:
    """An exact aliasing as an i1 value."""
    assert aliasing is not None
    return current().b.constant(aliasing, BOOL) if isinstance(aliasing, bool) else aliasing


def copy_if(aliasing: Aliasing, source: ir.Value, otherwise: ir.Value) -> ir.Value:
    b = current().b
    shape = shape_of(otherwise)
    return control.branch(
        b, flag(aliasing), lambda: [tensor.cast(b, source, shape)], lambda: [otherwise]
    )[0]
