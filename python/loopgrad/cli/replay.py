"""Run the tuner's search over a table of measured configurations."""

from __future__ import annotations

import argparse
import json
import math
from pathlib import Path
from typing import Any

from loopgrad.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "table",
        type=Path,
        metavar="TABLE",
        help="a CSV file with a column for each parameter and a column time_ms",
    )
    parser.add_argument(
        "--history",
        nargs="+",
        action="extend",
        default=[],
        type=Path,
        metavar="OTHER",
        help="tables of the same kernel on other hardware",
    )
    parser.add_argument(
        "--trials", type=options.whole, default=32, help="the rows to visit; 32 by default"
    )
    options.add_search(parser)


def _plain(cell: float | str) -> Any:
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _summary(report: dict[str, Any], rows: int) -> str:
    lines = [f"Visited {len(report['visited']):,} of {rows:,} rows; {report['failed']:,} failed."]
    if report["best_row"] is not None:
        settings = ", ".join(f"{name} = {value}" for name, value in report["best"].items())
        lines += [
            f"The best is row {report['best_row']}, at {report['best_ms']:g} ms: {settings}",
            f"The optimum over that is {report['share_of_optimum']:.3f}.",
        ]
    return "\n".join(lines)


def main(arguments: argparse.Namespace) -> int:
    from loopgrad.tuning import replay, tables

    table, histories = tables.read(arguments.table), [*map(tables.read, arguments.history)]
    times = table.times.tolist()
    search = replay.Replay(table.columns, histories, arguments.model or replay.DEFAULT_KIND)
    visited, trust = search.run(
        times.__getitem__, arguments.trials, arguments.search, arguments.seed
    )
    ran = [row for row in visited if times[row] < math.inf]
    best = min(ran, key=times.__getitem__, default=None)
    report = {
        "visited": visited,
        "failed": len(visited) - len(ran),
        "best_row": best,
        "best": None
        if best is None
        else {name: _plain(x[best]) for name, x in table.columns.items()},
        "best_ms": None if best is None else times[best],
        "optimum_ms": min(times) if min(times) < math.inf else None,
        "share_of_optimum": None if best is None else min(times) / times[best],
        "trust": trust,
    }
    print(json.dumps(report) if arguments.json else _summary(report, len(times)))
    return 0
