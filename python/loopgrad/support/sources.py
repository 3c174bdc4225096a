"""The source of functions that no file holds, such as those of a notebook or of Python's prompt."""

from __future__ import annotations

import ast
import linecache
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

from loopgrad.errors import source_lines

CLOUDPICKLE_FILE = "<dynamic-code>"
"""The file name that cloudpickle gives to all code, in place of its own."""
TIMEIT_FILE = "<magic-timeit>"
_MAGICS = {"<timed exec>": "time", "<timed eval>": "time", TIMEIT_FILE: "timeit"}
"""The IPython magic that compiles code under each file name."""

_received: dict[str, dict[str, None]] = {}
"""By file name, the texts that came from another process with a pickled function."""


def receive(texts: Mapping[str, Sequence[str]]) -> None:
    for file, each in texts.items():
        _received.setdefault(file, {}).update(dict.fromkeys(each))
        if not os.path.isfile(file):  # Error messages show their lines from `linecache`.
            linecache.cache.setdefault(file, (len(each[0]), None, each[0].splitlines(True), file))


def _magic_arguments(cell: str, magic: str) -> Iterator[list[str]]:
    """The line, and any body, of each use of a magic in a cell that IPython has made Python of."""
    for node in ast.walk(ast.parse(cell)) if f"_magic({magic!r}" in cell else ():
        match node:
            case ast.Call(
                ast.Attribute(attr="run_cell_magic" | "run_line_magic"), [ast.Constant(name), *rest]
            ) if name == magic:
                yield [str(x.value) for x in rest if isinstance(x, ast.Constant)]


def _timed_code(shell: Any, magic: str) -> Iterator[str]:
    """What a timing magic may have run, the latest first. IPython itself keeps only the cells."""
    entries: list[Any] = [*linecache.cache.values()]
    cells = ("".join(x[2]) for x in reversed(entries) if len(x) == 4 and x[1] is None)
    for cell in cells:
        for line, *body in _magic_arguments(cell, magic):
            rest, words = "".join(map(shell.transform_cell, body)), line.split(" ")
            yield rest
            # Code on the magic's own line follows its options. It shares a scope with the body,
            # and both count their lines from 1.
            for head in (" ".join(words[k:]) for k in range(len(words))):
                yield from (f"{head}\n{rest}", f"{rest}\n{head}")


def texts_of(function: FunctionType) -> Iterator[tuple[str, str]]:
    """Each file name and text that a function may have been compiled from, the likeliest first."""
    code, scope = function.__code__, function.__globals__
    file = code.co_filename
    yield file, "".join(source_lines(file, scope))
    if file == CLOUDPICKLE_FILE and isinstance(module := scope.get("__file__"), str):
        yield module, "".join(source_lines(module))
    for name in list(_received) if file == CLOUDPICKLE_FILE else [file]:
        yield from ((name, text) for text in list(_received.get(name, ())))
    # From Python 3.13.3, the prompt files its inputs by code object, and not by file name.
    if lines_of := getattr(linecache, "_getlines_from_code", None):
        yield file, "".join(lines_of(code))
    if (magic := _MAGICS.get(file)) and "IPython" in sys.modules:
        if shell := sys.modules["IPython"].get_ipython():
            yield from ((file, text) for text in _timed_code(shell, magic))
