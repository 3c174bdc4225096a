"""Show, export, import or merge tuning results."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loopgrad.cli import arrays, options
from loopgrad.errors import Error
from loopgrad.support.files import write_whole

if TYPE_CHECKING:
    from loopgrad.store.exchange import BadLine
    from loopgrad.store.queries import Rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action", choices=("show", "export", "import", "merge"), help="what to do with the store"
    )
    parser.add_argument(
        "files", nargs="*", type=Path, metavar="FILE", help="an exported store, in JSON Lines"
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="the file that merge writes"
    )
    options.add_force(parser)


def read_files(files: list[Path]) -> tuple[Rows, list[BadLine]]:
    from loopgrad.store import exchange

    rows, bad = exchange.read(files)
    for each in bad:
        print(f"loopgrad: skipped {each}", file=sys.stderr)
    return rows, bad


def _check(arguments: argparse.Namespace) -> None:
    action, count = arguments.action, len(arguments.files)
    if action == "export" and arguments.output and not count:
        arguments.files, arguments.output, count = [arguments.output], None, 1
    usages = {
        "show": (not count, ""),
        "export": (count == 1, " FILE"),
        "import": (count > 0, " FILE..."),
        "merge": (count > 0, " FILE... -o FILE"),
    }
    if not usages[action][0] or (action == "merge") != (arguments.output is not None):
        raise Error(f"write it as: loopgrad store {action}{usages[action][1]}")


def main(arguments: argparse.Namespace) -> int:
    from loopgrad.store import database, exchange, queries

    _check(arguments)
    action, files = arguments.action, arguments.files
    output = files[0] if action == "export" else arguments.output
    if output is not None:
        arrays.check_outputs([output], overwrite=arguments.force)
    rows, bad = read_files(files) if action in ("import", "merge") else (queries.dump(), [])
    if action == "merge":
        rows = queries.merged(rows)
    counts = {table: len(listed) for table, listed in rows.items()}
    if action == "import":
        added = queries.merge(rows)
        counts = {table: added[table] for table in rows}
    if output is not None:
        write_whole(output, exchange.to_bytes(rows, output))
    place = str(output or database.path())
    report: dict[str, Any] = {
        "file": place,
        **counts,
        "bad_lines": [each._asdict() for each in bad],
    }
    if arguments.json:
        print(json.dumps(report))
    else:
        verb = {"show": "holds", "import": "gained"}.get(action, "now holds")
        shown = (f"{n:,} {table.replace('_', ' ')}" for table, n in counts.items())
        print(f"{place} {verb}", ", ".join(shown))
    return 1 if bad else 0
