"""Generating the binder: the Python function that checks a call's guards and collects its inputs.

The binder only says yes or no. If a reason is wanted, `Script.explain` runs its lines again.
"""

from __future__ import annotations

import contextlib
import reprlib
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopgrad.errors import Span
from loopgrad.frontend.boundary.places import Place
from loopgrad.staging.assumptions import Assumption, Failure

Binder = Callable[[Any, tuple[Any, ...], dict[str, Any]], list[Any] | None]
"""Takes the program and its arguments. Returns the inputs, or None if an assumption fails."""

_TEMPLATE = """\
def bind(program, args, kwargs):
    try:
        {body}
    except (LookupError, AttributeError, ValueError):
        return None
"""

_REPR = reprlib.Repr()
_REPR.maxstring = _REPR.maxother = 60
_REPR.maxlist = _REPR.maxtuple = 12


def show(value: Any) -> str:
    """A short description of a value, for the log."""
    if isinstance(value, types.FunctionType):
        value = value.__code__
    if isinstance(value, types.CodeType):
        return f"{value.co_name} ({value.co_filename}:{value.co_firstlineno})"
    if isinstance(value, type | np.ufunc | types.BuiltinFunctionType):
        return value.__name__
    if isinstance(value, np.dtype):
        return str(value)
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    return _REPR.repr(value)


class Change(NamedTuple):
    """How to describe a failed guard as "changed `aspect` from ... to ..."."""

    aspect: str
    expected: Any
    observed: str
    """An expression for the new value."""
    show: Callable[[Any], str] = show


class Guard(NamedTuple):
    """What a line of the binder assumes about a place."""

    assumption: Assumption
    place: Place
    problem: Change | str
    """A string completes a sentence that starts with the place."""
    span: Span | None = None
    """The user's line that relies on the assumption."""
    note: str = ""

    def failure(self, scope: dict[str, Any]) -> Failure:
        if isinstance(change := self.problem, Change):
            before, after = change.show(change.expected), change.show(eval(change.observed, scope))
            verb = f"changed {change.aspect}".rstrip()
            problem = f"{verb} from {before} to {after}"
            if before == after:
                problem = f"is a new object, though it is still {after}"
        else:
            problem = change
        return Failure(self.assumption, f"{self.place} {problem}{self.note}", self.span)


class Script:
    """A binder's source. It runs at every call, so it is straight-line code with no repeats."""

    def __init__(self) -> None:
        self._lines: dict[str, Guard | Place] = {}
        """Each condition with its guard, and each assignment with the place that it reads."""
        self._constants: dict[int, tuple[str, Any]] = {}

    def constant(self, value: Any) -> str:
        """An expression for this very object."""
        if (found := self._constants.get(id(value))) is None:
            found = self._constants[id(value)] = f"c{len(self._constants)}", value
        return found[0]

    def assign(self, place: Place) -> Place:
        """Read a place into a variable. Returns the place with that variable as its code."""
        if place.code.isidentifier():
            return place
        variable = f"v{len(self._lines)}"
        self._lines[f"{variable} = {place.code}"] = place
        return Place(variable, *place[1:])

    def require(self, condition: str, guard: Guard) -> None:
        self._lines.setdefault(condition, guard)

    def finish(self, variables: Sequence[str]) -> Binder:
        lines = [
            f"if not ({line}): return None" if isinstance(meaning, Guard) else line
            for line, meaning in self._lines.items()
        ]
        body = "\n        ".join([*lines, f"return [{', '.join(variables)}]"])
        scope = dict(self._constants.values())
        exec(compile(_TEMPLATE.format(body=body), "<loopgrad guards>", "exec"), scope)
        found: Binder = scope["bind"]
        return found

    def explain(self, program: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Failure]:
        """The guards that a call fails. Nothing more is said of a place once it has failed one."""
        scope = dict(self._constants.values(), program=program, args=args, kwargs=kwargs)
        failures: list[Failure] = []
        failed: list[Place] = []
        for line, meaning in self._lines.items():
            place = meaning.place if isinstance(meaning, Guard) else meaning
            if any(each.contains(place) for each in failed):
                continue
            # After a failure this runs lines that the binder would not reach, and the user's
            # objects may raise anything there. Logging must not change what a call does.
            with contextlib.suppress(Exception):
                if failure := _run_line(line, meaning, scope, is_first=not failures):
                    failures.append(failure)
                    failed.append(place)
        return failures


def _run_line(
    line: str, meaning: Guard | Place, scope: dict[str, Any], *, is_first: bool
) -> Failure | None:
    try:
        if isinstance(meaning, Guard):
            return None if eval(line, scope) else meaning.failure(scope)
        exec(line, scope)
    except (LookupError, AttributeError, ValueError):
        if is_first:  # Otherwise, it most likely follows from the earlier failure.
            place = meaning.place if isinstance(meaning, Guard) else meaning
            return Failure(Assumption.STRUCTURE, f"{place} no longer exists")
    return None
