"""Writing and reading the tuning store. Each write is one transaction."""

from __future__ import annotations

import contextlib
import math
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from loopgrad.schedule import plan
from loopgrad.schedule.plan import Plan
from loopgrad.schedule.shape import KernelShape
from loopgrad.store import database, plans, schema
from loopgrad.store.database import COMPILER, PINNED
from loopgrad.targets import registry
from loopgrad.targets.interface import Machine, Rates

Rows = Mapping[str, Sequence[tuple[Any, ...]]]
"""The rows of each table, with the columns of `schema.TABLES`."""


class Trial(NamedTuple):
    plan: Plan
    seconds: float
    """Infinite if it failed."""
    failure: str | None = None


class KernelTrials(NamedTuple):
    """The trials of one kernel on one machine, by one compiler."""

    key: str
    shape: KernelShape
    machine: Machine
    rates: Rates
    compiler: str
    trials: list[Trial]


_CHOSEN = "plans", "choices"
"""The tables that compiles read. Each has a machine, a key, a compiler, a value and a speed-up."""
_UNLESS_SLOWER = """ON CONFLICT (machine, {1}, compiler)
    DO UPDATE SET {3} = excluded.{3}, speedup = excluded.speedup
    WHERE excluded.speedup > speedup"""


def _insert(connection: sqlite3.Connection, table: str, rows: Iterable[Any]) -> int:
    columns = schema.TABLES[table]
    marks = ", ".join("?" * len(columns))
    clash = _UNLESS_SLOWER.format(*columns) if table in _CHOSEN else "ON CONFLICT DO NOTHING"
    return connection.executemany(f"INSERT INTO {table} VALUES ({marks}) {clash}", rows).rowcount


def _merge(connection: sqlite3.Connection, rows: Rows) -> Counter[str]:
    return Counter(
        {table: _insert(connection, table, rows[table]) for table in rows if rows[table]}
    )


def _select(connection: sqlite3.Connection, machine: Machine | None, tables: Iterable[str]) -> Rows:
    found = {}
    for table in tables:
        columns = schema.TABLES[table]
        query, parameters = f"SELECT {', '.join(columns)} FROM {table}", []
        if machine is not None and "machine" in columns:
            query, parameters = f"{query} WHERE machine = ?", [str(machine)]
        found[table] = connection.execute(f"{query} ORDER BY rowid", parameters).fetchall()
    return found


def merge(rows: Rows) -> Counter[str]:
    """Add the rows that are new, and count them by table.

    Of two tuned plans for a kernel, the faster is kept. Of two pins, the stored one is kept.
    """
    added = database.transact(lambda connection: _merge(connection, rows), writes=True) or Counter()
    if any(added[table] for table in _CHOSEN):
        plans.revision += 1
    return added


def merged(rows: Rows) -> Rows:
    """The rows that an empty store would hold after `merge`."""
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        database.create_tables(connection)
        _merge(connection, rows)
        return _select(connection, None, schema.TABLES)


def add_trials(measured: KernelTrials) -> None:
    names = str(measured.machine), measured.key, measured.compiler
    trials = [
        (*names, str(x.plan), None if x.failure else x.seconds, x.failure) for x in measured.trials
    ]
    kernels = [(measured.key, schema.shape_to_text(measured.shape))]
    merge({"kernels": kernels, "machines": [(names[0], *measured.rates)], "trials": trials})


def replace(
    table: str, machine: Machine, chosen: Mapping[str, tuple[str, float] | None], *, pinned: bool
) -> None:
    """Write values and their speed-ups by their keys, or with None remove them."""

    def write(connection: sqlite3.Connection) -> None:
        columns = ", ".join(schema.TABLES[table][:3])
        for key, each in chosen.items():
            names = str(machine), key, PINNED if pinned else COMPILER
            connection.execute(f"DELETE FROM {table} WHERE ({columns}) = (?, ?, ?)", names)
            if each is not None:
                _insert(connection, table, [(*names, *each)])

    database.transact(write, writes=True)
    plans.revision += 1


def set_plans(
    machine: Machine, chosen: Mapping[str, tuple[Plan, float] | None], *, pinned: bool = False
) -> None:
    """Store plans with their speed-ups over the default, or with None remove them."""
    rows = {key: each and (str(each[0]), each[1]) for key, each in chosen.items()}
    replace("plans", machine, rows, pinned=pinned)


def dump(machine: Machine | None = None, tables: Iterable[str] = schema.TABLES) -> Rows:
    """Every row, or those that concern one machine, in the order of their writing."""
    found = database.transact(lambda connection: _select(connection, machine, tables), writes=False)
    return found or dict.fromkeys(tables, ())


def rates_in(rows: Rows) -> dict[str, Rates]:
    """Each machine's rates, by its key. A row that is not valid is skipped."""
    found = {}
    for row in rows["machines"]:
        with contextlib.suppress(ValueError):
            key, *rates = schema.checked(
                "machines", dict(zip(schema.TABLES["machines"], row, strict=True))
            )
            found[key] = Rates(*rates)
    return found


def trials_in(rows: Rows) -> list[KernelTrials]:
    """The trials to learn from: those with a known kernel and machine, and a legal plan."""
    shapes, rates = dict[str, str](rows["kernels"]), rates_in(rows)
    grouped: dict[tuple[str, str, str], dict[str, Any]] = defaultdict(dict)
    for machine, key, compiler, text, *outcome in rows["trials"]:
        grouped[machine, key, compiler].setdefault(text, outcome)
    found = []
    for (machine, key, compiler), listed in grouped.items():
        with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
            shape = schema.shape_from_text(shapes[key])
            trials = [
                Trial(plan.parse(text), float(t or math.inf), why)
                for text, (t, why) in listed.items()
            ]
            known = registry.parse_machine(machine)
            trials = [x for x in trials if not known.plan_problem(x.plan, shape)]
            if trials:
                found.append(KernelTrials(key, shape, known, rates[machine], compiler, trials))
    return found
