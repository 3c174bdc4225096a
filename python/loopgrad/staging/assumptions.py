"""What compiled code assumes about a call, and what a function learns when an assumption fails.

Every recompile is caused by a `Failure`, which `driver.recompiles` logs.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from loopgrad.errors import Span
from loopgrad.staging.extents import ExtentHistory, Generality


class Assumption(enum.StrEnum):
    """The values are the names that the log and the manual show."""

    # Checked before a call, by `frontend.boundary.guards`.
    STRUCTURE = "structure"
    """The number of arguments, the lengths of lists, the keys of dicts, which attributes exist."""
    TYPE = "type"
    DTYPE = "dtype"
    SHAPE = "shape"
    CONSTANT = "constant"
    """A number, a string, a function or another value that was compiled into the code."""
    ALIASING = "aliasing"
    """Which inputs are the same object, or overlap."""
    ARGUMENT_SPEC = "argument-spec"

    # Checked before a call, by the driver or by a `Condition`.
    RECURSION_LIMIT = "recursion-limit"
    ENVIRONMENT = "environment"
    LAYOUT = "layout"
    STORED_PLANS = "stored-plans"

    # Checked by the code as it runs. A call that fails writes nothing, so it can be run again.
    NO_DYNAMIC_BROADCAST = "no-dynamic-broadcast"
    GUESSED_INDICES = "guessed-indices"
    REAL_EIGENVALUES = "real-eigenvalues"
    FINITE_FACTORS = "finite-factors"
    INT64_RECURSION = "int64-recursion"
    TAPES_FIT = "tapes-fit"
    NO_NAN_DERIVATIVE = "no-nan-derivative"

    # Checked by compiling. Code with fixed extents and separate items serves in their place.
    SYMBOLIC_EXTENTS = "symbolic-extents"
    STACKED_LISTS = "stacked-lists"

    # Checked by the importers.
    ROUTES = "routes"
    """Which operators of a graph run as generated code."""
    DYNAMO_GUARDS = "dynamo-guards"


class Failure(NamedTuple):
    """An assumption that did not hold."""

    assumption: Assumption
    detail: str
    """What happened, in the user's terms."""
    span: Span | None = None

    def __str__(self) -> str:
        place = f", at {self.span.file}:{self.span.line}" if self.span else ""
        return f"{self.detail}{place} [{self.assumption}]"


class Condition(NamedTuple):
    """An assumption that is checked on a call's inputs, after the guards have collected them."""

    holds: Callable[[list[Any]], bool]
    explain: Callable[[list[Any]], Failure]
    """Called only for inputs that `holds` has rejected."""


class Retry(Exception):
    """An assumption failed while the code ran, and the `History` now records that.

    No argument was written yet, and the code's conditions now reject this call. So the caller
    looks for other code, or compiles it, and calls that.
    """

    transcript: Any = None
    """If the code has output, the `Transcript` of what it has given so far."""


class Narrow(Retry):
    """This one call needs code of less generality. Other calls may keep the code that raised it."""

    def __init__(self, most: Generality, failure: Failure) -> None:
        self.most, self.failure = most, failure


@dataclass
class History:
    """What one function has learned from failed assumptions. Its later traces assume less."""

    numbers: dict[str, Any] = field(default_factory=dict)
    """The first value of each captured number, by path. Any other value makes it an input."""
    broadcasts: dict[str, Failure] = field(default_factory=dict)
    """The source locations that need dynamic broadcasting, each with the failure that showed it."""
    spectra: list[Failure] = field(default_factory=list)
    """The failure, if there was one, which showed that `eig` must give complex numbers."""
    infinities: list[Failure] = field(default_factory=list)
    """The failure, if there was one, which showed that sparse products must skip dropped zeros."""
    overflows: dict[tuple[int, ...], Failure | None] = field(default_factory=dict)
    """The integer inputs for which a run-time recursion overflowed. None if inlining is refused."""
    patterns: dict[tuple[str, tuple[int, ...]], set[int]] = field(default_factory=dict)
    """For the path and shape of each sparse matrix, a hash of each pattern that it has had."""
    wrong_guesses: list[Failure] = field(default_factory=list)
    """Once a guess of indices has been wrong, no more are made."""
    extents: ExtentHistory = field(default_factory=ExtentHistory)

    def for_one_call(self) -> History:
        """A history for tracing one call apart from the others, with every number a constant.

        So is every extent that was not declared dynamic.
        """
        extents = ExtentHistory(self.extents.declaration)
        return History(
            broadcasts=dict(self.broadcasts),
            spectra=list(self.spectra),
            infinities=list(self.infinities),
            wrong_guesses=[*self.wrong_guesses],
            extents=extents,
        )
