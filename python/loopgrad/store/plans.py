"""The tuned and pinned plans and choices that compiles use."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import math
import os
import sqlite3
import time
import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from mlir import ir

from loopgrad.choices import settings
from loopgrad.choices.candidates import Knobs
from loopgrad.errors import Error
from loopgrad.ir.passes import InvalidIR, Pass, option
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import Shape
from loopgrad.schedule import identity, nearby, plan
from loopgrad.schedule.plan import Plan
from loopgrad.schedule.shape import KernelShape
from loopgrad.store import database
from loopgrad.targets import registry
from loopgrad.targets.interface import Machine, Target

# A store that changed more recently than this is not cached. It could change again without a new
# time stamp, since some file systems keep times this coarsely.
_SETTLED_SECONDS = 2

revision = 0
"""Counts this process's changes to the stored plans, so that compiled functions notice at once."""


def _extents(key: str) -> Shape:
    """An imported store may hold any text as a key."""
    return tuple(int(n) if n.isdecimal() else None for n in key.partition("-")[0].split("x"))


@dataclass(frozen=True, eq=False)
class Plans:
    by_key: Mapping[str, Plan] = field(default_factory=dict)
    """Plans by their kernels' keys."""
    choices: Mapping[str, Knobs] = field(default_factory=dict)
    pinned: Collection[str] = ()
    inherited: Collection[str] = ()
    """The keys of what is pinned, and of what another version of the compiler tuned."""
    lenders: Mapping[str, str] = field(default_factory=dict)
    """The stored shapes of the kernels whose plans also serve nearby sizes."""
    _relevant: dict[str, list[str]] = field(default_factory=dict, init=False, repr=False)

    @functools.cached_property
    def _by_rank(self) -> dict[int, list[tuple[str, Shape]]]:
        found: dict[int, list[tuple[str, Shape]]] = {}
        for key in sorted(self.by_key):
            found.setdefault(len(extents := _extents(key)), []).append((key, extents))
        return found

    @functools.cached_property
    def extents(self) -> frozenset[int]:
        """Every fixed extent of a kernel that has a plan."""
        return frozenset(n for key in self.by_key for n in _extents(key) if n is not None)

    def _keys_for(self, name: str) -> list[str]:
        """The keys of the plans that may apply to a kernel with these extents, nearest first."""
        if name not in self._relevant:
            ours, found = _extents(name), []
            for key, theirs in self._by_rank.get(len(ours), ()):
                if theirs == ours or key in self.lenders:
                    found.append((nearby.distance(ours, theirs), key))
            self._relevant[name] = [key for gap, key in sorted(found) if gap < math.inf]
        return self._relevant[name]

    def digest(self, names: Iterable[str]) -> str:
        """A hash of what may apply to the kernels and choices with these extents and keys."""
        found: list[object] = []
        for name in names if self.by_key or self.choices else ():
            if "@" in name:
                found += [(name, x) for x in settings.Settings(stored=self.choices).near(name)]
            else:
                found += [(x, self.by_key[x], x in self.lenders) for x in self._keys_for(name)]
        return hashlib.sha256(repr(found).encode()).hexdigest()

    def with_plans(self, plans: Mapping[str, Plan], lenders: Mapping[str, str]) -> Plans:
        kept = {key: shape for key, shape in self.lenders.items() if key not in plans}
        return replace(self, by_key={**self.by_key, **plans}, lenders={**kept, **lenders})

    @staticmethod
    def from_option(text: str) -> Plans:
        entries = (entry.partition(":") for entry in text.split(";") if entry.strip())
        return Plans({key.strip(): plan.parse(fields) for key, _, fields in entries})

    def _borrowed(
        self, name: str, shape: KernelShape, default: Plan, hardware: Target, machine: Machine
    ) -> Plan | None:
        """The plan of the nearest kernel that is alike, if that is legal here."""
        from loopgrad.store import schema  # Most users store no plan.

        if None in shape.extents and not shape.is_open_ended:  # These are mostly very small.
            return None
        for key in filter(self.lenders.__contains__, self._keys_for(name)):
            with contextlib.suppress(ValueError):
                tuned, found = schema.shape_from_text(self.lenders[key]), self.by_key[key]
                if not nearby.are_alike(shape, tuned) or machine.plan_problem(found, tuned):
                    continue
                found = found if hardware.has_device else nearby.resized(found, tuned, shape)
                # A run may be far larger than the size at which one thread was enough.
                loses_threads = None in shape.extents and default.parallel and not found.parallel
                if not (loses_threads or machine.plan_problem(found, shape)):
                    return found
        return None

    def apply(self, module: ir.Operation, hardware: Target, threads: int) -> list[ir.Operation]:
        """Replace the plans of a module's kernels. Returns those that took a nearby size's."""
        machine, borrowers = hardware.machine(threads), []
        for op in kernel.in_module(module) if self.by_key else ():
            if not self._keys_for(name := identity.extents_name(op)):
                continue
            key, shape = identity.identify(op)
            if (chosen := self.by_key.get(key)) is None:
                present = plan.from_attribute(op.attributes["plan"])
                # A kernel's second plan, for short rows, stays.
                if None not in shape.extents or present == hardware.default_plan(shape, threads):
                    chosen = self._borrowed(name, shape, present, hardware, machine)
                    if chosen is not None:
                        borrowers.append(op)
            elif problem := machine.plan_problem(chosen, shape):
                chosen = None
                if key not in self.inherited:
                    warnings.warn(f"the stored plan for {key} is not used: {problem}", stacklevel=1)
            if chosen is not None:
                op.attributes["plan"] = chosen.to_attribute()
        return borrowers


def _read(machine: Machine) -> Plans:
    def select(connection: sqlite3.Connection) -> list[list[Any]]:
        # A later row replaces an earlier: a pin comes last, and this version's row before that.
        rest = "WHERE machine = ? ORDER BY compiler = ?, compiler = ?, own.rowid"
        queries = (
            f"""SELECT kernel, compiler, plan, speedup >= {nearby.LEAST_SPEEDUP}, shape
                FROM plans AS own LEFT JOIN kernels USING (kernel) {rest}""",
            f"SELECT choice, compiler, knobs FROM choices AS own {rest}",
        )
        names = str(machine), database.PINNED, database.COMPILER
        return [connection.execute(query, names).fetchall() for query in queries]

    plan_rows, choice_rows = database.transact(select, writes=False) or ([], [])
    found, choices, compilers, lenders = {}, {}, {}, {}
    for key, compiler, text, is_fast, shape in plan_rows:
        with contextlib.suppress(ValueError):
            found[str(key)], compilers[str(key)] = plan.parse(str(text)), compiler
            lenders[str(key)] = str(shape) if is_fast and shape else ""
    for key, compiler, text in choice_rows:
        with contextlib.suppress(ValueError):
            if settings.KEY.fullmatch(str(key)):
                choices[key], compilers[key] = settings.parse_knobs(str(text)), compiler
    pinned = {key for key, compiler in compilers.items() if compiler == database.PINNED}
    inherited = {key for key, compiler in compilers.items() if compiler != database.COMPILER}
    return Plans(
        found, choices, pinned, inherited - pinned, {k: x for k, x in lenders.items() if x}
    )


@functools.lru_cache(maxsize=16)
def _read_cached(machine: Machine, *stamp: object) -> Plans:
    """`stamp` is only part of the cache's key. It changes when the file does."""
    return _read(machine)


def stored(machine: Machine) -> Plans:
    """The plans in the store now. Compiling goes on without them if it cannot be read."""
    try:
        status = os.stat(file := database.path())
        if abs(time.time() - status.st_mtime) < _SETTLED_SECONDS:
            return _read(machine)
        return _read_cached(machine, file, status.st_ino, status.st_size, status.st_mtime_ns)
    except Error as error:
        warnings.warn(f"{error}; compiling with default plans", stacklevel=1)
    except OSError:
        pass
    return Plans()


class LoadPlans(Pass):
    """Give each kernel its tuned or pinned plan, if the tuning store has one.

    A kernel that has none takes the tuned plan of one that differs only a little in size, or whose
    size its own run-time extents may have. With `plans`, the store is not read.
    """

    name = "load-plans"
    target: str = option("cpu", "The hardware description that was tuned for")
    threads: int = option(0, "The number of threads; 0 stands for this machine's")
    plans: str = option("", "Plans to use in place of the store's, as in `KEY: PLAN; KEY: PLAN`")

    def run(self, module: ir.Operation) -> None:
        kernel.require_plans(module)
        hardware = registry.resolve(self.target)
        threads = self.threads or hardware.default_threads()
        try:
            given = Plans.from_option(self.plans)
        except ValueError as error:
            raise InvalidIR(module, f"option 'plans' of --{self.name}: {error}") from None
        found = given if self.plans else stored(hardware.machine(threads))
        found.apply(module, hardware, threads)
