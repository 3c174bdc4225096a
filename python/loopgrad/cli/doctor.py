"""Show versions, CPU features, caches and usable targets."""

from __future__ import annotations

import argparse
import json
import os
import platform
import textwrap
from typing import Any

import numpy as np

import loopgrad as lg
from loopgrad.cli.samples import as_user_code


def _can_write(path: os.PathLike[str]) -> bool:
    """Whether a folder can be written to, or made."""
    nearest = os.path.abspath(path)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    return os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)


def _device(target: str) -> str:
    """The device's name, or why it cannot be opened."""
    from loopgrad.targets import registry

    try:
        return registry.resolve(target).open_device().name
    except lg.Error as error:
        return str(error)


def _examine(report: dict[str, Any]) -> None:
    """Add each section in turn, so that a failure leaves the earlier ones."""
    from loopgrad.driver import cache
    from loopgrad.ir import _compiler
    from loopgrad.store import database
    from loopgrad.support import cores
    from loopgrad.targets import registry

    report["versions"]["llvm"] = _compiler.LLVM_VERSION
    entries = cache.entries()
    report["cache"] = {
        "directory": str(cache.directory()),
        "writable": _can_write(cache.directory()),
        "entries": len(entries),
        "bytes": sum(status.st_size for _, status in entries),
    }
    store = database.path()
    report["tuning"] = {
        "store": str(store),
        "bytes": store.stat().st_size if os.path.isfile(store) else 0,
    }
    report["cpu"] = registry.host().summary()
    targets = {x: registry.resolve(x) for x in (*registry.short_names(), *registry.files())}
    runs = {name: hardware.runs_here() for name, hardware in targets.items()}
    report["targets"] = {
        "run": [name for name in runs if runs[name]],
        "lower_only": [name for name in runs if not runs[name]],
    }
    report["devices"] = {
        name: _device(name) for name in registry.short_names() if targets[name].has_device
    }
    report["cpu"]["threads"] = cores.thread_count()
    if (found := lg.grad(as_user_code().cube)(2.0)) != 12.0:
        raise lg.Error(f"the compiled derivative of x**3 at 2 is {found}, not 12")


def _show(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return "\n".ljust(17).join(textwrap.wrap(" ".join(value), 64)) or "none"
    return str(value)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command has no arguments of its own."""


def main(arguments: argparse.Namespace) -> int:
    versions = {
        "loopgrad": lg.__version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "system": platform.platform(),
    }
    report: dict[str, Any] = {"versions": versions}
    problems = []
    try:
        _examine(report)
    except ImportError as error:
        problems.append(f"the compiler cannot be loaded ({error}); reinstall loopgrad")
    except lg.Error as error:
        problems.append(str(error))
    if arguments.json:
        print(json.dumps(report | {"problems": problems}, indent=2))
    else:
        for section, entries in report.items():
            print(section)
            for name, value in entries.items():
                print(f"  {name.replace('_', ' '):<14}{_show(value)}")
        verdicts = [f"Problem: {text}" for text in problems] or [
            "A test gradient compiled and ran."
        ]
        print("", *verdicts, sep="\n")
    return 1 if problems else 0
