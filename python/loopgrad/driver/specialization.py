"""The specializations of a function, and choosing or compiling the one that suits a call.

This module is on the path of every call, so it imports the compiler only when it needs it.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from loopgrad.errors import CompileError
from loopgrad.staging.assumptions import Assumption, Failure, History, Narrow
from loopgrad.staging.dynamic import UNDECLARED, Declaration
from loopgrad.staging.extents import GENERAL, ExtentHistory, Generality
from loopgrad.staging.identity import key_of, label_of
from loopgrad.support import collector, cores

if TYPE_CHECKING:
    from loopgrad.frontend.boundary.binder import Binder
    from loopgrad.frontend.entry import TracedCall

MAX_SPECIALIZATIONS = 64
_MAX_COMPARED = 8  # Explaining a call runs the guards line by line, which is slow.

_VARIABLES = (*cores.VARIABLES, "LOOPGRAD_MEMORY", "LOOPGRAD_CHOICES")
_DEFAULT_TARGET = "cpu"  # It is never a file, so the commonest calls are spared a system call.

Environment = tuple[object, ...]
"""What a compile reads outside the program: `_VARIABLES`, then the stamp of the target's file."""


def environment_for(target: str) -> Environment:
    stamp = None
    if target != _DEFAULT_TARGET:
        with contextlib.suppress(OSError, ValueError):  # Most targets are names, and not files.
            status = os.stat(target)
            stamp = status.st_ino, status.st_size, status.st_mtime_ns
    return *map(os.environ.get, _VARIABLES), stamp


def _environment_changes(old: Environment, new: Environment) -> list[Failure]:
    details = [
        f"{name} changed from {before or 'unset'} to {after or 'unset'}"
        for name, before, after in zip(_VARIABLES, old, new, strict=False)
        if before != after
    ]
    if old[-1] != new[-1]:
        details.append("the target's hardware description changed")
    return [Failure(Assumption.ENVIRONMENT, detail) for detail in details]


@dataclass(frozen=True, eq=False, slots=True)
class Specialization:
    """A function's code for the calls that meet one set of assumptions."""

    bind: Binder
    """Returns the inputs of a call, or None if an assumption does not hold."""
    run: Callable[[list[Any]], Any]
    """Takes those inputs and returns the call's result. It may raise `Retry`."""
    explain: Callable[[Any, tuple[Any, ...], dict[str, Any]], list[Failure]]
    """Returns the assumptions that a call fails. It is slow."""
    run_guards: Binder
    """As `bind`, but without the `Condition`s, which may reject a call that once had this code."""
    paths: Sequence[str]
    """The path by which `bind` reaches each input."""
    environment: Environment
    generality: Generality


def bind_first_call(
    code: Specialization | TracedCall, program: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[Any]:
    """The inputs of the very call that the code was just traced for."""
    if (inputs := code.bind(program, args, kwargs)) is None:
        raise CompileError(
            "a global or an attribute of this function changes each time it is read",
            "read it once, and pass it as an argument",
        )
    return inputs


class Family:
    """The specializations of one function for one target, and what its compiles have learned."""

    def __init__(self, target: str, declaration: Declaration = UNDECLARED) -> None:
        self.target, self.history = target, History(extents=ExtentHistory(declaration))
        self._specializations: tuple[Specialization, ...] = ()
        """The most recently chosen comes first. Threads replace the tuple, and never change it."""
        self._has_evicted = False

    @functools.cached_property
    def pullbacks(self) -> Family:
        """For the forward call of `lg.vjp`: the family of its pullback.

        That runs the same code on the same arguments, so the same assumptions fail in it.
        """
        family = Family(self.target)
        family.history.broadcasts = self.history.broadcasts
        family.history.spectra = self.history.spectra
        family.history.infinities = self.history.infinities
        family.history.extents.unstacked.add("args[0]")  # The cotangent's arrays are its inputs.
        return family

    def find(
        self,
        program: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        environment: Environment,
        rejected: Specialization | None,
        narrow: Narrow | None = None,
    ) -> tuple[Specialization, list[Any]] | None:
        """A specialization that accepts the call, and the inputs. `rejected` has been tried."""
        for each in self._specializations:
            if narrow and not narrow.most.covers(each.generality):
                continue
            if each is not rejected and each.environment == environment:
                if (inputs := each.bind(program, args, kwargs)) is not None:
                    self._move_to_front(each)
                    return each, inputs
        return None

    def compile(
        self,
        program: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        environment: Environment,
        narrow: Narrow | None = None,
    ) -> tuple[Specialization, list[Any]]:
        """Add a specialization for a call that `find` has none for, and log the reason."""
        with collector.importing():  # The first time, this imports the frontend.
            from loopgrad.driver import compiler, recompiles

        if narrow:
            recompiles.log(label_of(program), [narrow.failure])
        else:
            self._log_reason(program, args, kwargs, environment)
        most = narrow.most if narrow else GENERAL
        made = compiler.specialize(program, args, kwargs, self.target, self.history, None, most)
        inputs = bind_first_call(made, program, args, kwargs)
        self._has_evicted |= len(self._specializations) == MAX_SPECIALIZATIONS
        self._move_to_front(made)
        return made, inputs

    def _move_to_front(self, chosen: Specialization) -> None:
        if not self._specializations or self._specializations[0] is not chosen:
            others = [each for each in self._specializations if each is not chosen]
            self._specializations = (chosen, *others)[:MAX_SPECIALIZATIONS]

    def _log_reason(
        self, program: Any, args: tuple[Any, ...], kwargs: dict[str, Any], environment: Environment
    ) -> None:
        """Compare the call with the specialization that comes closest to accepting it."""
        from loopgrad.driver import recompiles

        if not recompiles.is_logged():
            return
        if not self._specializations:
            recompiles.log_first(label_of(program))
            return
        # Code whose guards pass was compiled for just such a call, so its reason is the true one.
        kept = self._specializations
        matching = [each for each in kept if each.run_guards(program, args, kwargs) is not None]
        differences = (
            _environment_changes(each.environment, environment)
            + each.explain(program, args, kwargs)
            for each in matching or kept[:_MAX_COMPARED]
        )
        closest, remark = min(differences, key=len), ""
        if not closest:
            remark = "another thread changed its inputs, or compiled it, during this call"
        elif self._has_evicted:
            remark = f"only the {MAX_SPECIALIZATIONS} most recently used specializations are kept"
        recompiles.log(label_of(program), closest, remark)


@functools.lru_cache(maxsize=1024)
def _shared_family(key: Hashable, target: str, declaration: Declaration) -> Family:
    return Family(target, declaration)


def family_of(program: Any, target: str, declaration: Declaration = UNDECLARED) -> Family:
    """The same family for a program that is made again, as `lg.grad(f)(x)` in a loop does."""
    key, native = key_of(program)
    if native is None:
        return _shared_family(key, target, declaration)
    # Guards keep an imported model's weights alive, so its families must go when the model does.
    # Its importer says which extents are symbolic.
    fixed = Declaration(is_allowed=False) if declaration is UNDECLARED else declaration
    found: Family = native.families.setdefault((key, target, fixed), Family(target, fixed))
    return found
