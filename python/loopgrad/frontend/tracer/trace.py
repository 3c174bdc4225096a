"""The state of one trace: the builder, the open regions, and what changed inside each."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NoReturn, Protocol

from mlir import ir

from loopgrad.dtypes import BOOL
from loopgrad.errors import CompileError, Span
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import location_of
from loopgrad.support import trees

MAX_DEPTH = 128
"""How deep run-time loops and branches can nest."""
MAX_CALL_DEPTH = 200
MAX_UNROLL = 2_000
"""How many iterations of one loop can be unrolled."""
MAX_STEPS = 100_000
"""How many expressions one trace can evaluate, counting every unrolled iteration and call."""

Origins = frozenset[Hashable] | None
"""The arguments (each a str) and loops (each a tuple) that decide a value; None if data does."""


class Signal(Exception):
    """Steers the tracer. It never reaches the user."""


class NeedStatic(Signal):
    """Restart the trace with these arguments taken as constants and these loops unrolled."""

    def __init__(self, origins: frozenset[Hashable], reason: CompileError | None) -> None:
        self.origins, self.reason = origins, reason
        self.span = next(reversed(current().spans), None)


class CannotUnroll(CompileError):
    """If the loop is unrolled only to avoid another refusal, the user is shown that one."""


class TooLarge(CompileError):
    """If calls are inlined only to avoid another refusal, the user is shown that one."""


class Unreachable(Signal):
    """The path being traced always raises at run time, so nothing after this point matters."""


class Limitation(str):
    """The message of a run-time error that Python would not raise. So no `try` catches it."""

    __slots__ = ()


def prefer_static(origins: Origins, reason: CompileError | None = None) -> None:
    """Restart the trace, if that makes the origins' values known when compiling."""
    if origins and not origins <= current().static:
        raise NeedStatic(origins, reason)


def refuse(origins: Origins, message: str, hint: str) -> NoReturn:
    """Refuse the program, unless knowing the origins' values at compile time could help."""
    error = CompileError(message, hint, tuple(current().spans))
    prefer_static(origins, error)
    raise error


def natively(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a builtin. Python would raise its error only if this path is taken, and so do we."""
    try:
        return function(*args, **kwargs)
    except (LookupError, ArithmeticError, ValueError) as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise  # It comes from Python code that the builtin called, such as our own.
        current().fail(type(error), str(error))


class Slot(Protocol):
    """Something that traced code can change."""

    birth: int
    state: Any


class Container:
    """The slot of a list or a dict. An object has one too, which only tracks its aliases."""

    def __init__(self, target: Any, birth: int, region: Region | None, key: Hashable) -> None:
        self.target, self.birth, self.region = target, birth, region
        self.key = key
        """The same for the containers that one place in the program makes on each retrace."""
        self.last_read = self.last_write = -1
        self.refusal: Callable[[], NoReturn] | None = None
        """If the container cannot be changed, this raises the error that says why."""
        self.remedy: Origins = None
        """What would spare the container its aliases, if it were static."""
        self._may_alias: dict[Container, None] = {}

    @property
    def may_alias(self) -> list[Container]:
        """The containers that may be this same object, depending on the path taken at run time."""
        return [alias for alias in self._may_alias if current().is_open(alias.region)]

    def link(self, other: Container) -> None:
        self._may_alias[other] = other._may_alias[self] = None
        self.refusal = self.refusal or other.refusal

    @property
    def state(self) -> Any:
        return self.target.copy()

    @state.setter
    def state(self, content: Any) -> None:
        trees.refill(self.target, content)


@dataclass(eq=False)
class Region:
    """A block that runs conditionally or repeatedly."""

    block: ir.Block
    start: int
    is_loop: bool
    origins: Origins = None
    """What decides whether a branch runs."""
    before: dict[Slot, Any] = field(default_factory=dict)
    """The earlier state of each outer slot that the region changed."""
    placeholders: dict[Any, ir.Value] = field(default_factory=dict)
    """In a loop, the block argument that stands for each outer storage that it reads."""
    closed: bool = False
    reachable: bool = True
    """Whether its end is ever reached."""


_active: list[Trace] = []


def current() -> Trace:
    if not _active:
        raise CompileError(
            "a traced value was used after its function had been compiled",
            "return it from the compiled function instead of storing it elsewhere",
        )
    return _active[-1]


class Trace:
    def __init__(self, b: Builder, module: ir.Operation, static: set[Hashable]) -> None:
        self.b = b
        self.module = module
        self.static = static
        """The arguments that are constants in this trace, and the loops that are unrolled."""
        self.small_arguments: dict[Any, str] = {}
        """The storage and path of each array argument that is small enough to be a constant."""
        self.symbolic_extents: set[ir.Value] = set()
        """The extents of the inputs that are run-time values, but could have been constants."""
        self.declares_extents = False
        """Whether the user has asked for one compile for all sizes, with `dynamic`."""
        self.assumes_real_eigenvalues = False
        """Whether `eig` may give real results, behind a check that raises `ComplexEigenvalues`."""
        self.assumes_finite_factors = False
        """Whether a sparse product may use dropped zeros, behind a check for `NonFiniteFactor`."""
        self.is_exported = False
        """Whether the code is for an artifact."""
        self.captured_arrays: dict[ir.Value, str] = {}
        """The path of each input that is a global or captured array, and not an argument."""
        self.regions: list[Region] = []
        self.spans: list[Span] = []
        """Where each active call is, in the user's code."""
        self.path: tuple[Hashable, ...] = ()
        """The active calls' sites."""
        self.iterations: tuple[int, ...] = ()
        """The iteration of each unrolled loop in progress."""
        self.unrolled = ""
        """`iterations` in words, for the locations that `check_finite` reports."""
        self.hints: dict[Hashable, Any] = {}
        """What earlier attempts learned about each loop."""
        self.lagging: dict[Any, None] = {}
        """The storages that may have missed a write to an alias."""
        self.stale: set[Container] = set()
        """The lists and dicts that may have missed a change to an alias."""
        self.exceptions: dict[str, type[BaseException]] = {}
        self.needs_row_major: Span | None = None
        """Where an array is written whose reshaping is a view only if the inputs are in C order."""
        self.read_early: list[Any] = []
        """The slots read by an iterator that is being run sooner than Python would run it."""
        self.is_early = False
        self.foreign_arrays: dict[ir.Value, type] = {}
        """The class of each input that is an array with another interface than NumPy's."""
        self.needs_seeds = ""
        """What runs this code, if that has no way to advance a random generator from outside."""
        self.needs_ndarrays = False
        """Whether the trace might be wrong for such an input."""
        self.reads_number_types = False
        """Whether the program asks what type a run-time number has, or gives an array that type."""
        self.label_codes: dict[Hashable, int] = {}
        self.returned_at: Span | None = None
        """The last `return` of the outermost function."""
        self.recurses = False
        """Whether the code depends on Python's recursion limit."""
        self.guesser: Any = None
        """A `library.guesses.Guesser`, unless the trace may not guess."""
        self.steps = 0
        self.call: Callable[[Any, Sequence[Any], dict[str, Any]], Any]
        """Traces a call of anything callable."""
        self.special_method: Callable[..., Any]
        """Traces one of an object's special methods, or returns NotImplemented."""
        self.catching: Any = None
        """Inside a `try`, what turns its checks into branches (see `control/exceptions.py`)."""
        self.object_kinds: dict[type, Any] = {}
        """For each of the user's classes, the class of its traced instances."""
        self._made_at: dict[Hashable, list[Region | None]] = {}
        self._clock = itertools.count(1)
        self._containers: dict[int, Container] = {}
        self._slots: dict[Hashable, tuple[Any, Region | None]] = {}
        self._locations: dict[Span, ir.Location] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        _active.append(self)
        try:
            yield
        finally:
            _active.pop()

    @contextmanager
    def early(self) -> Iterator[None]:
        """Run a lazy iterator to its end now."""
        saved, self.is_early = self.is_early, True
        try:
            yield
        finally:
            self.is_early = saved

    def uncaught(self) -> AbstractContextManager[None]:
        """Trace code that becomes a function of its own, and so cannot jump to an outer handler."""
        found: AbstractContextManager[None] = (
            self.catching.suspended() if self.catching else nullcontext()
        )
        return found

    def tick(self) -> int:
        return next(self._clock)

    def locate(self, span: Span) -> None:
        """Attribute what follows to this place in the innermost call."""
        self.spans[-1] = span
        if span not in self._locations:
            self._locations[span] = location_of(span)
        plain = self._locations[span]
        self.b.location = ir.Location.name(self.unrolled, plain) if self.unrolled else plain

    def fail(
        self, error: type[BaseException], message: Any, notes: Sequence[ir.Value] = ()
    ) -> NoReturn:
        """End this path with an exception at run time."""
        self.exceptions[error.__name__] = error
        self.b.check(self.b.constant(False, BOOL), error, message, notes)
        raise Unreachable

    # The journal.

    def record(self, slot: Slot) -> None:
        """Call before changing a slot, so that the innermost region can undo the change."""
        if self.regions:
            region = self.regions[-1]
            if slot.birth < region.start and slot not in region.before:
                region.before[slot] = slot.state

    def assign(self, slot: Slot, state: Any) -> None:
        self.record(slot)
        slot.state = state

    def catch_up(self) -> None:
        """Bring every storage up to date. No storage lags across the edge of a region."""
        for storage in list(self.lagging):
            storage.catch_up()

    def is_open(self, region: Region | None) -> bool:
        return region is None or region in self.regions

    def loop_starts(self) -> list[int]:
        """When each loop around this point was entered."""
        return [region.start for region in self.regions if region.is_loop]

    def too_deep(self, message: str) -> NoReturn:
        """Refuse, unless this is a recursion that known arguments would end."""
        error = TooLarge(
            message,
            "look a long chain of cases up in an array; let a recursive function call itself "
            "directly, and pass on the functions and objects that it was given",
            tuple(self.spans),
        )
        origins = (region.origins for region in reversed(self.regions) if region.origins)
        prefer_static(next(origins, None), error)
        raise error

    def new_region(
        self, *, is_loop: bool, types: tuple[ir.Type, ...] = (), origins: Origins = None
    ) -> Region:
        self.catch_up()
        if len(self.regions) >= MAX_DEPTH:
            self.too_deep(f"run-time loops and branches are nested more than {MAX_DEPTH} deep")
        return Region(self.b.block(types), self.tick(), is_loop, origins)

    @contextmanager
    def inside(self, region: Region, changes: dict[Slot, Any]) -> Iterator[None]:
        """Trace into a region, from the states in `changes`.

        On leaving, outer slots get their earlier states back, and `changes` has the later ones.
        """
        self.regions.append(region)
        region.before = {}
        try:
            for slot, state in changes.items():
                self.assign(slot, state)
            with self.b.at(region.block):
                yield
                self.catch_up()
        except Unreachable:
            region.reachable = False
        finally:
            self.lagging.clear()
            self.regions.pop()
            for slot, state in region.before.items():
                changes[slot] = slot.state
                slot.state = state

    @property
    def innermost(self) -> Region | None:
        return self.regions[-1] if self.regions else None

    def number_here(self) -> int:
        """A number that tells apart the living things that this place in the program has made.

        Loops remember their variables by key, so each needs a key of its own.
        """
        place = self.path, self.iterations, self.spans[-1] if self.spans else None
        living = self._made_at.setdefault(place, [])
        while living and not self.is_open(living[-1]):
            living.pop()
        living.append(self.innermost)
        return len(living)

    def announce(self, key: Hashable, slot: Slot, region: Region | None) -> None:
        """Record the slot that a place in the program has made in a region."""
        self._slots[key] = slot, region

    def slot_for(self, key: Hashable) -> Any:
        """The latest slot that a place in the program made, unless its region has ended."""
        slot, region = self._slots.get(key, (None, None))
        return slot if self.is_open(region) else None

    def containers(self) -> list[Any]:
        """All the lists, dicts and objects that the trace has met."""
        return [slot.target for slot in self._containers.values()]

    def known_container(self, target: Any) -> Container | None:
        return self._containers.get(id(target))

    def container(
        self, target: Any, trail: tuple[Any, ...] = (), *, outermost: bool = False
    ) -> Container:
        """The slot of a list or dict. The first call marks its birth, unless it is from outside."""
        found = self._containers.get(id(target))
        if found is None:
            place = self.spans[-1] if self.spans else len(self._containers)
            key = self.path, self.iterations, place, trail
            birth, region = (0, None) if outermost else (self.tick(), self.innermost)
            found = self._containers[id(target)] = Container(target, birth, region, key)
            self._slots[key] = found, region
        return found

    def register(self, value: Any, trail: tuple[Any, ...] = ()) -> Any:
        """Mark the birth of the lists and dicts in a new value."""
        if id(value) not in self._containers and trees.is_container(value):
            if not isinstance(value, tuple):
                self.container(value, trail)
            for key in trees.keys(value):
                self.register(value[key], (*trail, key))
        return value

    def look_at(self, target: Any) -> None:
        """Call before reading a list or a dict."""
        slot = self.container(target)
        if slot in self.stale:
            raise stale_container(slot)
        slot.last_read = self.tick()
        if self.is_early:
            self.read_early.append(slot)

    def mutate(self, target: Any) -> None:
        """Call before changing a list or a dict."""
        self.record(self.note_change(target))

    def note_change(self, target: Any) -> Container:
        """Check that a container or an object can be changed, and make its aliases stale."""
        slot = self.container(target)
        if slot.refusal:
            slot.refusal()
        for alias in slot.may_alias:
            self.stale.add(alias)
            if any(alias.birth < start < alias.last_read for start in self.loop_starts()):
                raise stale_container(alias)
        slot.last_write = self.tick()
        return slot


def too_large() -> CompileError:
    return TooLarge(
        f"unrolling loops and inlining calls gives more than {MAX_STEPS:,} operations",
        "keep the data in arrays, which a loop can index without unrolling",
    )


def stale_container(slot: Container) -> CompileError:
    if slot.remedy:
        error = CompileError(
            "this object may be the same as another, depending on the path taken at run time",
            "make all such objects before the loop or branch, or bind the name to a copy",
            tuple(current().spans),
        )
        aliases = (each.remedy for each in slot.may_alias if each.remedy)
        prefer_static(slot.remedy.union(*aliases), error)
        return error
    return CompileError(
        "this list or dict may be the same object as another that is changed, depending on the "
        "path taken at run time",
        "copy it where the second name is bound, as in `b = list(a)`",
    )
