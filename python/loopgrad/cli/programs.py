"""Loading a function of a user's .py, .mlir or .mlirbc file."""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import loopgrad as lg
from loopgrad.errors import Error
from loopgrad.staging import MlirFunction

_MODULE = "__loopgrad_run__"


def _choose(
    file: Path, wanted: str | None, names: Sequence[str], public: Sequence[str], how: str
) -> str:
    if wanted is None and len(public) == 1:
        return public[0]
    if wanted is not None and wanted in names:
        return wanted
    if not (listed := ", ".join(public or names)):
        raise Error(f"{file} has no functions")
    if wanted is None:
        raise Error(f"choose a function of {file} {how}: {listed}")
    raise Error(f"{file} has no function '{wanted}'; it has {listed}")


def _mlir_function(
    file: Path, wanted: str | None, target: str, how: str
) -> tuple[str, lg.Compiled]:
    from loopgrad.frontend.transforms import imported
    from loopgrad.ir import walk
    from loopgrad.ir.context import compiling

    source = file.read_bytes()
    with compiling():
        functions = imported.functions_of(source, str(file))
        public = [name for name, op in functions.items() if walk.visibility(op) == "public"]
    name = _choose(file, wanted and wanted.removeprefix("@"), list(functions), public, how)
    return name, lg.Compiled(MlirFunction(source, name, str(file)), target)


def execute(file: Path) -> ModuleType:
    """Run a file as a module with a private name. Like a script, it can import its siblings."""
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    module.__file__ = str(file.absolute())
    sys.path.insert(0, str(file.resolve().parent))
    exec(compile(file.read_bytes(), module.__file__, "exec", dont_inherit=True), vars(module))
    return module


def _python_function(
    file: Path, wanted: str | None, target: str, how: str
) -> tuple[str, lg.Compiled]:
    found = {
        n: x for n, x in vars(execute(file)).items() if isinstance(x, FunctionType | lg.Compiled)
    }
    public = [n for n, x in found.items() if x.__module__ == _MODULE and not n.startswith("_")]
    name = _choose(file, wanted, list(found), public, how)
    return name, lg.jit(found[name], target=target)


_LOADERS = {".mlir": _mlir_function, ".mlirbc": _mlir_function, ".py": _python_function}


@contextlib.contextmanager
def user_code(file: Path) -> Iterator[None]:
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


def check(file: Path) -> None:
    if file.suffix.lower() not in _LOADERS:
        raise Error(f"{file} must be a .mlirbc, a .mlir or a .py file")
    if not file.is_file():
        raise Error(f"there is no file {file}")


def load(file: Path, wanted: str | None, target: str, how: str) -> tuple[str, lg.Compiled]:
    """The function and its name. `how` tells the user how to choose one."""
    return _LOADERS[file.suffix.lower()](file, wanted, target, how)


def variable(file: Path, name: str) -> Any:
    """A global of the .py file that was loaded."""
    if file.suffix.lower() != ".py" or not hasattr(sys.modules[_MODULE], name):
        raise Error(f"{file} has no variable or function '{name}'")
    return getattr(sys.modules[_MODULE], name)
