"""Machine code, with what is needed to call it and to explain its failures."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, Protocol

from numpy.linalg import LinAlgError

from loopgrad.errors import (
    BudgetError,
    ConvergenceError,
    DriftError,
    NanDerivative,
    NonFiniteError,
    Span,
    UnitExtent,
)
from loopgrad.runtime import foreign
from loopgrad.runtime.foreign import transcript
from loopgrad.runtime.frozen import Layout, Packing, with_packed
from loopgrad.runtime.passing import Merge, passing
from loopgrad.runtime.ports import Port

_OWN = {
    x.__name__: x
    for x in (BudgetError, ConvergenceError, DriftError, NanDerivative, NonFiniteError, LinAlgError)
}

MAX_NOTES = 7
"""How many numbers a failed check can report from a device."""


class Check(NamedTuple):
    message: str
    """An exception's name, a colon, and its text. Without that name it is an AssertionError.

    `foreign.messages` fills in the values that the run gives, such as a number for each `{}`.
    """
    span: Span | None


class _Verbatim(str):
    """Text that keeps its lines in a KeyError, which shows the repr of its argument."""

    def __repr__(self) -> str:
        return str(self)


class Function(Protocol):
    """Loaded code."""

    @property
    def call(self) -> Callable[[list[Any]], list[Any]]:
        """Gives the results, and makes the program's writes unless it raises."""

    @property
    def observe(self) -> Callable[[list[Any]], tuple[list[Any], list[int], list[Any]]]:
        """Returns the results, the counters, and the budgets' figures for `profile.Observation`.

        The caller has to wrap it with `passing`.
        """


class _Loaded:
    """A CPU's code."""

    def __init__(self, native: Function, executable: Executable, merge: Merge) -> None:
        def packing(call: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
            packings = executable.packings
            return (lambda values: call(with_packed(values, packings))) if packings else call

        call, observe = native.call, native.observe
        if foreign.has_output(executable.checks):
            call, observe = transcript.attempt(call), transcript.attempt(observe)
        self.call = passing(packing(call), executable.arguments, merge)
        self.observe = packing(observe)


Exceptions = Mapping[str, type[BaseException]]
"""The user's own exception classes, by name."""


class Externals(NamedTuple):
    """What a trace's code refers to by name. The cache may give other traces that code."""

    exceptions: Exceptions
    callbacks: foreign.Callbacks


@dataclass(frozen=True)
class Executable:
    code: bytes
    """A CPU's bundle of object files, or an artifact's library, or an accelerator's `Program`."""
    symbol: str
    arguments: Sequence[Port]
    results: Sequence[Port]
    checks: Sequence[Check]
    kernels: Sequence[str] = ()
    plans: str = ""
    """Its kernels' extents and its choices' keys, and a hash of what was stored for those."""
    packings: Sequence[Packing] = ()
    """How its trailing arguments are packed from frozen ones. An artifact has none."""
    callbacks: foreign.Callbacks = field(default_factory=dict)
    """They belong to one trace, so they are not stored with the code."""

    def _links(self) -> dict[int, foreign.Link]:
        return foreign.link(self.checks, self.callbacks)

    def _explain(
        self, exceptions: Exceptions, number: int, notes: Sequence[int], message: str | None
    ) -> NoReturn:
        """A foreign function that fails gives a `message` of its own."""
        from loopgrad.runtime.foreign.messages import completed

        message, span = message or self.checks[number].message, self.checks[number].span
        message = completed(message, notes)
        name, _, text = message.partition(": ")
        kind = exceptions.get(name, _OWN.get(name, getattr(builtins, name, None)))
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            kind, text = AssertionError, message
        text = f"{text}\n{span.show()}" if span else text
        if issubclass(kind, UnitExtent):
            raise kind(text, span)
        raise kind(_Verbatim(text) if issubclass(kind, KeyError) else text)

    def bind(
        self,
        address: int,
        owner: object,
        threads: int,
        exceptions: Exceptions,
        memory_limit: int = 0,
    ) -> Function:
        """Bind a CPU's code, which is loaded at `address` and stays there while `owner` lives."""
        from loopgrad.runtime import _native

        arguments, results = (
            [(port.element.numpy, port.shape) for port in ports]
            for ports in (self.arguments, self.results)
        )
        explain = functools.partial(self._explain, exceptions)
        layouts = {k: port.strides for k, port in enumerate(self.arguments) if port.strides}
        links = foreign.native_table(self._links())
        made = _native.Function(
            address, owner, arguments, results, explain, threads, memory_limit, layouts, links
        )
        return _Loaded(made, self, _native.merge)

    def on_device(self, exceptions: Exceptions, memory_limit: int = 0) -> Function:
        """An accelerator's code, loaded."""
        from loopgrad.runtime.device import function, program

        ports, explain = (
            (self.arguments, self.results),
            functools.partial(self._explain, exceptions),
        )
        loaded = program.Program.from_bytes(self.code)
        return function.Function(loaded, self.symbol, *ports, explain, memory_limit, self._links())

    def described(self) -> list[Any]:
        """Every stored field except the code, for JSON."""
        ports = ([port.to_json() for port in side] for side in (self.arguments, self.results))
        return [self.symbol, *ports, self.checks, self.kernels, self.plans, *self.packings]

    @staticmethod
    def of(code: bytes, described: Sequence[Any]) -> Executable:
        symbol, arguments, results, checks, kernels, plans, *packings = described
        return Executable(
            code,
            symbol,
            [Port.from_json(port) for port in arguments],
            [Port.from_json(port) for port in results],
            [Check(message, span and Span(*span)) for message, span in checks],
            tuple(kernels),
            plans,
            tuple(
                (k, Layout(tuple(sizes), tuple(steps), at)) for k, (sizes, steps, at) in packings
            ),
        )
