"""List the passes that loopgrad-opt can run, or describe one."""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from loopgrad.cli import programs
from loopgrad.errors import CompileError, Error

if TYPE_CHECKING:
    from loopgrad.ir.passes import Description

LOAD_FLAG = "--load-passes"
LOAD_HELP = "load the passes of a .py file or an importable module; can be repeated"


def _import(source: str) -> ModuleType:
    if source.lower().endswith(".py"):
        programs.check(file := Path(source))
        with programs.user_code(file):
            return programs.execute(file)
    if not all(part.isidentifier() for part in source.split(".")):
        raise Error("that is neither a .py file nor the name of a module")
    with programs.user_code(Path(source)):  # This imports the packages above the module.
        found = importlib.util.find_spec(source)
    if found is None:
        raise Error("there is no such module; install it, set PYTHONPATH, or give a .py file")
    with programs.user_code(Path(found.origin or source)):
        return importlib.import_module(source)


def _load(source: str) -> None:
    from loopgrad.ir.passes import REGISTRY
    from loopgrad.passes import Pass

    count, module = len(REGISTRY), _import(source)
    own = [each for each in REGISTRY.values() if issubclass(each, Pass)]
    # A module that an earlier one has imported registers nothing new.
    if len(REGISTRY) == count and not any(x is y for x in own for y in vars(module).values()):
        raise Error("it defines no subclass of loopgrad.passes.Pass that has a `name`")


def load(sources: Iterable[str]) -> None:
    """Register the passes of users' files and modules."""
    for source in dict.fromkeys(sources):
        try:
            _load(source)
        except Error as error:
            reason = error.message if isinstance(error, CompileError) else error
            raise Error(f"cannot load passes from '{source}': {reason}") from None


def descriptions(*, with_users: bool = True) -> list[Description]:
    """The built-in passes, and those that users have defined, in the order of their names."""
    from loopgrad.ir.passes import REGISTRY, describe_pass
    from loopgrad.passes import Pass  # This also registers the built-in passes.

    found = (REGISTRY[name] for name in sorted(REGISTRY))
    return [describe_pass(each) for each in found if with_users or not issubclass(each, Pass)]


def listing(passes: Sequence[Description]) -> str:
    """Each pass's flag and summary, with its options below."""
    lines = []
    for each in passes:
        lines.append(f"  --{each.name:<23} {each.summary}")
        lines += [f"      {f'{o.name}={o.default}':<21} {o.help}" for o in each.options]
    return "\n".join(line.rstrip() for line in lines)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="a pass to describe in full")
    parser.add_argument(LOAD_FLAG, action="append", default=[], metavar="SOURCE", help=LOAD_HELP)


def main(arguments: argparse.Namespace) -> int:
    load(arguments.load_passes)
    found = [each for each in descriptions() if arguments.name in (None, each.name)]
    if not found:
        raise Error(f"there is no pass '{arguments.name}'; `loopgrad passes` lists them")
    if arguments.json:
        entries = [x._asdict() | {"options": [o._asdict() for o in x.options]} for x in found]
        print(json.dumps({"passes": entries}))
        return 0
    print(listing(found))
    if arguments.name and (details := found[0].text.partition("\n")[2].strip()):
        print(f"\n{details}")
    return 0
