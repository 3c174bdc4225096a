"""Run a function of a .mlir or .py file on .npy files and numbers."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

import loopgrad as lg
from loopgrad._programs import MlirFunction
from loopgrad.cli import arrays
from loopgrad.errors import Error

_MODULE = "__loopgrad_run__"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a .mlir or .py file")
    parser.add_argument(
        "inputs", nargs="*", metavar="INPUT", help="a .npy file, a number, true or false"
    )
    parser.add_argument(
        "-f", "--function", metavar="NAME", help="the function to run, if the file has several"
    )
    parser.add_argument(
        "-o",
        "--output",
        action="append",
        default=[],
        type=Path,
        metavar="PATH",
        help="save a result as a .npy file; give it once for each result",
    )
    parser.add_argument("--force", action="store_true", help="overwrite output files that exist")
    parser.add_argument("--target", default="cpu", help="a target, or a hardware description")


def _choose(file: Path, wanted: str | None, names: Sequence[str], public: Sequence[str]) -> str:
    if wanted is None and len(public) == 1:
        return public[0]
    if wanted is not None and wanted in names:
        return wanted
    if not (listed := ", ".join(public or names)):
        raise Error(f"{file} has no functions")
    if wanted is None:
        raise Error(f"choose a function of {file} with --function: {listed}")
    raise Error(f"{file} has no function '{wanted}'; it has {listed}")


def _mlir_function(file: Path, wanted: str | None, target: str) -> tuple[str, lg.Compiled]:
    from loopgrad.frontend import imported
    from loopgrad.ir import parsing, walk
    from loopgrad.ir.context import compiling

    text = parsing.decode(file.read_bytes())
    with compiling():
        functions = imported.functions_of(text, str(file))
        public = [name for name, op in functions.items() if walk.visibility(op) == "public"]
    name = _choose(file, wanted and wanted.removeprefix("@"), list(functions), public)
    return name, lg.Compiled(MlirFunction(text, name, str(file)), target)


def _python_function(file: Path, wanted: str | None, target: str) -> tuple[str, lg.Compiled]:
    # The module's name hides no other, and it sees its neighbours as a script does.
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    module.__file__ = str(file.absolute())
    sys.path.insert(0, str(file.resolve().parent))
    exec(compile(file.read_bytes(), module.__file__, "exec", dont_inherit=True), vars(module))
    found = {n: x for n, x in vars(module).items() if isinstance(x, FunctionType | lg.Compiled)}
    public = [n for n, x in found.items() if x.__module__ == _MODULE and not n.startswith("_")]
    name = _choose(file, wanted, list(found), public)
    return name, lg.jit(found[name], target=target)


_LOADERS = {".mlir": _mlir_function, ".py": _python_function}


@contextlib.contextmanager
def _user_code(file: Path) -> Iterator[None]:
    """Report what the user's code raises with no traceback. Keep its prints out of the results."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except Error:
        raise
    except SyntaxError as error:
        place = f"{error.filename or file}:{error.lineno or 1}"
        raise Error(f"{place}: {type(error).__name__}: {error.msg}") from None
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(file.absolute())]
        place = f"{file}:{lines[-1]}: " if lines else ""
        raise Error(f"{place}{type(error).__name__}: {error}") from None


def _print(name: str, results: dict[str, Any], paths: Sequence[Path], *, as_json: bool) -> None:
    entries = []
    for number, (label, array) in enumerate(results.items()):
        entry = {"name": label, "dtype": array.dtype.name, "shape": array.shape}
        heading = f"{label}: {array.dtype.name}{list(array.shape) or ''}"
        if as_json:
            content = {"file": str(paths[number])} if paths else {"value": arrays.to_json(array)}
            entries.append(entry | content)
        elif paths:
            print(f"{heading} saved to {paths[number]}")
        elif array.ndim:
            print(f"{heading} =\n{np.array2string(array, separator=', ')}")
        else:
            print(f"{heading} = {array[()]!s}")
    if as_json:
        print(json.dumps({"function": name, "results": entries}))


def main(arguments: argparse.Namespace) -> int:
    file, paths = arguments.file, arguments.output
    load = _LOADERS.get(file.suffix.lower())
    if load is None:
        raise Error(f"{file} must be a .mlir or a .py file")
    if not file.is_file():
        raise Error(f"there is no file {file}")
    arrays.check_outputs(paths, overwrite=arguments.force)
    inputs = [arrays.read(word) for word in arguments.inputs]
    with _user_code(file):
        name, function = load(file, arguments.function, arguments.target)
        results = dict(arrays.flatten(function(*inputs)))
    if paths:
        if len(paths) != len(results):
            raise Error(f"give -o once for each of the {len(results)} results of {name}")
        arrays.check_outputs(paths, overwrite=arguments.force)  # The run may have been long.
        arrays.save(paths, list(results.values()))
    _print(name, results, paths, as_json=arguments.json)
    return 0
