"""The tuned and pinned plans that compiles use."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import sqlite3
import time
import warnings
from collections.abc import Iterable, Mapping

from mlir import ir

from loopgrad.errors import Error
from loopgrad.ir.passes import InvalidIR, Pass, option
from loopgrad.ir.sched import kernel
from loopgrad.schedule import identity, plan
from loopgrad.schedule.plan import Plan
from loopgrad.store import database
from loopgrad.targets import registry
from loopgrad.targets.interface import Machine

# A store that changed more recently than this is not cached. It could change again without a new
# time stamp, since some file systems keep times this coarsely.
_SETTLED_SECONDS = 2
_KEY = re.compile(r"[\w-]+")  # An imported store may hold any text as a key.

revision = 0
"""Counts this process's changes to the stored plans, so that compiled functions notice at once."""


class Plans:
    """Plans by their kernels' keys."""

    def __init__(self, plans: Mapping[str, Plan] = {}, pinned: Iterable[str] = ()) -> None:
        self.by_key, self.pinned = dict(plans), frozenset(pinned)
        self._by_extents: dict[str, list[str]] = {}
        for key in sorted(plans):
            self._by_extents.setdefault(key.partition("-")[0], []).append(key)

    @functools.cached_property
    def extents(self) -> frozenset[int]:
        """Every fixed extent of a kernel that has a plan."""
        parts = (part for name in self._by_extents for part in name.split("x"))
        return frozenset(int(part) for part in parts if part.isdecimal())

    def digest(self, extents: Iterable[str]) -> str:
        """A hash of the plans that may apply to kernels with these extents."""
        keys = (key for name in extents for key in self._by_extents.get(name, ()))
        return hashlib.sha256(repr([(key, self.by_key[key]) for key in keys]).encode()).hexdigest()

    def as_option(self, extents: Iterable[str]) -> str:
        """The plans that may apply to kernels with these extents, as `--load-plans` takes them."""
        keys = (key for name in extents for key in self._by_extents.get(name, ()))
        return "; ".join(f"{key}: {self.by_key[key]}" for key in keys if _KEY.fullmatch(key))

    @staticmethod
    def from_option(text: str) -> Plans:
        entries = (entry.partition(":") for entry in text.split(";") if entry.strip())
        return Plans({key.strip(): plan.parse(fields) for key, _, fields in entries})

    def apply(self, module: ir.Operation, machine: Machine) -> None:
        """Replace the plans of a module's kernels."""
        for op in kernel.in_module(module):
            if identity.extents_name(op) not in self._by_extents:
                continue
            key, shape = identity.identify(op)
            if (chosen := self.by_key.get(key)) is None:
                continue
            if problem := machine.plan_problem(chosen, shape):
                warnings.warn(f"the stored plan for {key} is not used: {problem}", stacklevel=1)
            else:
                op.attributes["plan"] = chosen.to_attribute()


def _read(machine: Machine) -> Plans:
    def select(connection: sqlite3.Connection) -> list[tuple[str, str, bool]]:
        query = """SELECT kernel, plan, compiler = ? AS is_pinned FROM plans
            WHERE machine = ? AND compiler IN (?, ?) ORDER BY is_pinned"""
        names = database.PINNED, str(machine), database.COMPILER, database.PINNED
        return connection.execute(query, names).fetchall()

    found, pinned = {}, []
    for key, text, is_pinned in database.transact(select, writes=False) or ():
        with contextlib.suppress(ValueError):
            found[str(key)] = plan.parse(str(text))
            if is_pinned:
                pinned.append(key)
    return Plans(found, pinned)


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

    With `plans`, the store is not read. The compiler gives that option, so that a program's code
    and its entry in the compile cache come from one reading of the store. So does the tuner, to
    try plans that it has not stored yet.
    """

    name = "load-plans"
    target: str = option("cpu", "The hardware description that was tuned for")
    threads: int = option(0, "The number of threads; 0 stands for this machine's")
    plans: str = option("", "Plans to use in place of the store's, as in `KEY: PLAN; KEY: PLAN`")

    def run(self, module: ir.Operation) -> None:
        kernel.require_plans(module)
        hardware = registry.resolve(self.target)
        machine = hardware.machine(self.threads or hardware.default_threads())
        try:
            given = Plans.from_option(self.plans)
        except ValueError as error:
            raise InvalidIR(module, f"option 'plans' of --{self.name}: {error}") from None
        (given if self.plans else stored(machine)).apply(module, machine)
