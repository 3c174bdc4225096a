"""`loopgrad-opt`: mlir-opt's driver, with our dialects and passes."""

from __future__ import annotations

import ctypes
import os
import re
import signal
import sys
from pathlib import Path
from typing import NoReturn

from loopgrad.cli import passes
from loopgrad.errors import CompileError, Error

_NAME = "loopgrad-opt"
_STANDARD_STREAM = "-"
_CRASH_MESSAGE = (
    f"{_NAME}: error: MLIR crashed on this input. An upstream pass may have been given IR that it "
    "does not support, or a loaded pass may have misused an op; --mlir-print-ir-before-all shows "
    "which.\n"
)
_CLASH_MESSAGE = f"{_NAME}: error: a loaded pass has the name of one of the flags; rename it\n"
_LOAD_FLAG = re.compile(rf"-?{passes.LOAD_FLAG[1:]}(?:=(.*))?", re.DOTALL)
_PLUGIN_FLAG = re.compile(r"--?load-(pass|dialect)-plugin(?:=(.*))?", re.DOTALL)
_PLUGIN_ENTRIES = {"pass": "mlirGetPassPluginInfo", "dialect": "mlirGetDialectPluginInfo"}


def _overview() -> str:
    return (
        "mlir-opt with loopgrad's dialects and passes. Passes run in the order given.\n\n"
        f"  {passes.LOAD_FLAG + '=SOURCE':<25} {passes.LOAD_HELP.capitalize()}\n\n"
        f"{passes.listing(passes.descriptions())}\n\n"
    )


def _read(path: str, name: str) -> bytes:
    from loopgrad.ir import parsing

    if not path:
        return b""
    if path == _STANDARD_STREAM and os.isatty(0):
        print("(reading standard input; Ctrl-D ends it)", file=sys.stderr)
    with open(0 if path == _STANDARD_STREAM else path, "rb") as file:
        source, _ = parsing.prepare(file.read(), name)
    return source if isinstance(source, bytes) else source.encode()


def _split_load_flags(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The sources of Python passes, and the arguments that remain for MLIR's driver."""
    sources, others, words = [], [], iter(arguments)
    for word in words:
        if not (match := _LOAD_FLAG.fullmatch(word)):
            others.append(word)
        elif source := next(words, "") if match[1] is None else match[1]:
            sources.append(source)
        else:
            raise Error(f"{passes.LOAD_FLAG} needs a .py file or the name of a module")
    return sources, others


def _check_plugins(arguments: list[str]) -> None:
    """MLIR aborts on a plug-in that it cannot load, without saying why."""
    for flag, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if not (match := _PLUGIN_FLAG.fullmatch(flag)):
            continue
        kind, path = match[1], following if match[2] is None else match[2]
        if path.endswith(".py"):
            raise Error(f"a plug-in is a shared library; use {passes.LOAD_FLAG}={path}")
        try:
            getattr(ctypes.CDLL(path, ctypes.RTLD_GLOBAL), _PLUGIN_ENTRIES[kind])
        except (OSError, AttributeError) as error:
            raise Error(f"cannot load the {kind} plug-in '{path}': {error}") from None


def _run(arguments: list[str]) -> bool:
    from loopgrad.ir import _compiler

    sources, arguments = _split_load_flags(arguments)
    passes.load(sources)
    # Our passes hold the interpreter's lock, so threads would only wait for each other.
    command = [_NAME, "--mlir-disable-threading", *arguments]
    _check_plugins(arguments)
    overview = _overview()
    # LLVM names a flag that is registered twice, and aborts. It cannot be asked beforehand.
    _compiler.exit_on_crash(_CLASH_MESSAGE if sources else _CRASH_MESSAGE)
    paths = _compiler.parse_driver_arguments([os.fsencode(x) for x in command], overview)
    _compiler.exit_on_crash(_CRASH_MESSAGE)
    source, target = map(os.fsdecode, paths)
    name = "<stdin>" if source == _STANDARD_STREAM else source
    data = _read(source, name)
    succeeded, output = _compiler.run_driver(os.fsencode(name), data)
    if target == _STANDARD_STREAM:
        with open(1, "wb", closefd=False) as stream:
            stream.write(output)
    elif succeeded:  # A failure leaves the output file as it was, even if it is also the input.
        Path(target).write_bytes(output)
    return bool(succeeded)


def main() -> NoReturn:
    # MLIR cannot be unwound, so Ctrl-C and a closed pipe end the process as they end a C program.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    sys.stdout = sys.stderr  # What a pass prints must not get into the IR.
    succeeded = False
    try:
        succeeded = _run(sys.argv[1:])
    except CompileError as error:
        print(f"{error.filename}:{error.lineno}: error: {error.message}", file=sys.stderr)
    except (Error, MemoryError) as error:
        print(f"{_NAME}: error: {str(error) or 'out of memory'}", file=sys.stderr)
    except OSError as error:
        subject = error.filename or "a standard stream"
        print(f"{_NAME}: error: {subject}: {error.strerror}", file=sys.stderr)
    sys.stderr.flush()
    # Python still wraps the driver's contexts, which are gone. A normal exit would free them again.
    os._exit(0 if succeeded else 1)
