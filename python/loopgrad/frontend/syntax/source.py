"""Finding the syntax tree of a Python function.

The file may have been edited since it was loaded, so a definition counts only if compiling it
gives the function's own bytecode.
"""

from __future__ import annotations
import __future__

import ast
import contextlib
import copy
import functools
import itertools
import linecache
import os
import sys
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from loopgrad.errors import CompileError, Span, source_lines
from loopgrad.frontend.syntax.mangling import mangled
from loopgrad.staging import AUTORELOAD
from loopgrad.support import sources

Definition = ast.FunctionDef | ast.Lambda

_CODE_FIELDS = (
    *("co_code", "co_exceptiontable", "co_flags", "co_names", "co_varnames", "co_freevars"),
    *("co_cellvars", "co_argcount", "co_posonlyargcount", "co_kwonlyargcount"),
)
_HEAP_TYPE = 1 << 9
_PYTEST = "_pytest.assertion.rewrite"


def _fingerprint(constant: object) -> object:
    """Everything that decides what a code object or a constant does, without source positions."""
    if isinstance(constant, CodeType):
        fields = [getattr(constant, name) for name in _CODE_FIELDS]
        return fields, _fingerprint(constant.co_consts)
    if isinstance(constant, tuple):
        return [*map(_fingerprint, constant)]
    if isinstance(constant, frozenset):
        return frozenset(map(repr, constant))
    return hex(constant) if type(constant) is int else repr(constant)


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from _code_objects(inner)


def _first_line(node: ast.stmt | ast.expr) -> int:
    return int([*getattr(node, "decorator_list", []), node][0].lineno)


def _imports(nodes: Iterable[ast.AST]) -> Iterator[ast.stmt]:
    """The import statements in a module's own scope, except those from `__future__`."""
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            if getattr(node, "module", None) != "__future__":
                yield node
        elif not isinstance(node, ast.expr | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield from _imports(ast.iter_child_nodes(node))


def _move(node: Definition, lines: int) -> None:
    """Shift a lambda's line numbers, but not those of the lambdas among its defaults."""
    if isinstance(node, ast.Lambda):
        node.lineno, node.end_lineno = node.lineno + lines, (node.end_lineno or 0) + lines
        ast.increment_lineno(node.body, lines)


def _name_of(node: ast.AST) -> str | None:
    return getattr(node, "name", "<lambda>") if isinstance(node, Definition) else None


def _definitions(tree: ast.AST) -> list[Definition]:
    return [node for node in ast.walk(tree) if isinstance(node, Definition)]


def _places(tree: ast.AST) -> list[tuple[int, int]]:
    return [(node.lineno, node.col_offset) for node in _definitions(tree)]


def _members(statement: ast.stmt) -> Iterator[ast.stmt]:
    """A statement, and those in it that are outside every function."""
    yield statement
    if not isinstance(statement, ast.FunctionDef):
        for child in ast.iter_child_nodes(statement):
            if isinstance(child, ast.stmt):
                yield from _members(child)


class _File:
    """A parsed file. Compiling or walking all of it would take longer than tracing a function."""

    def __init__(self, file: str, text: str, *, rewrite_asserts: bool) -> None:
        self._file, self._tree, self._length = file, ast.parse(text, file), text.count("\n") + 1
        if file == sources.TIMEIT_FILE and self._tree.body:  # It runs the code in a function.
            outer: Any = ast.parse("def timed():" + "\n" * self._length + " pass").body[0]
            outer.body, self._tree.body = self._tree.body, [outer]
        if rewrite_asserts:
            sys.modules[_PYTEST].rewrite_asserts(self._tree, text.encode(), file)
        self._imports = list(_imports(self._tree.body))

    def definitions_at(self, line: int) -> dict[Definition, ast.stmt]:
        """The definitions that start on a line, each with the top-level statement that holds it."""
        return {
            node: statement
            for statement in self._tree.body
            if _first_line(statement) <= line <= (statement.end_lineno or line)
            for node in ast.walk(statement)
            if isinstance(node, Definition) and _first_line(node) == line
        }

    def find_reloaded(self, code: CodeType) -> Definition | None:
        """As `find`, for code that IPython's `%autoreload` has patched in.

        That prints one function or method from its syntax tree, and compiles the text by itself.
        """
        for statement in self._tree.body:
            for part in _members(statement):
                if not any(_name_of(node) == code.co_name for node in ast.walk(part)):
                    continue
                bare = copy.copy(part)
                vars(bare)["decorator_list"] = []
                for original in (part, bare):
                    text = ast.unparse(original)
                    if part is not statement and isinstance(part, ast.FunctionDef):
                        text = "class __autoreload_class__:\n" + textwrap.indent(text, "    ")
                    alone = _File(self._file, text, rewrite_asserts=False)
                    if found := alone.find(code):
                        number = _places(alone._tree).index((found.lineno, found.col_offset))
                        return mangled(_definitions(original)[number], statement)
        return None

    def find(self, code: CodeType) -> Definition | None:
        """The definition that compiles to `code`."""
        # In a notebook, an earlier cell may have asked for the feature.
        future = code.co_flags & __future__.annotations.compiler_flag
        found, wanted = None, _fingerprint(code)
        # A call such as `np.sin(x)` has other bytecode if `np` is known to be imported. That is so
        # in a module, but not in a notebook, which compiles one statement at a time.
        for imports, (node, statement) in itertools.product(
            (self._imports, []), self.definitions_at(code.co_firstlineno).items()
        ):
            compiled = self._compile(node, [*imports, statement], future)
            if compiled and _fingerprint(compiled) == wanted:
                found = mangled(node, statement)
                if compiled.co_linetable == code.co_linetable:  # Not just an equal neighbour.
                    break
        return found

    def _compile(self, node: Definition, body: list[ast.stmt], future: int) -> CodeType | None:
        """The code of a definition within some statements. None if it is optimized away."""
        flags = future | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        # Code objects may lack columns, so move a lambda to a line of its own, to tell it from
        # others on the same line.
        _move(node, self._length)
        try:
            module = compile(ast.Module(body, []), self._file, "exec", flags, dont_inherit=True)
            wanted = _first_line(node), _name_of(node)
        finally:
            _move(node, -self._length)
        return next(
            (x for x in _code_objects(module) if (x.co_firstlineno, x.co_name) == wanted), None
        )


_parse = functools.lru_cache(maxsize=64)(_File)


def _locate(code: CodeType, file: str, text: str) -> Definition | None:
    names = {name for each in (code, *_code_objects(code)) for name in each.co_names}
    plain = _parse(file, text, rewrite_asserts=False)
    if "@pytest_ar" not in names:
        return plain.find(code)
    # pytest has rewritten the function's `assert` statements. That rewrite can be reproduced only
    # if pytest used its default options.
    is_repeatable = _PYTEST in sys.modules and "_call_assertion_pass" not in names
    if is_repeatable and not _parse(file, text, rewrite_asserts=True).find(code):
        return None
    for node, statement in plain.definitions_at(code.co_firstlineno).items():
        if getattr(node, "name", None) == code.co_name:
            return mangled(node, statement)
    return None


def _filed(definition: Definition, file: str) -> Definition:
    """Note for `span_of` that a definition is in another file than its code object names."""
    for node in ast.walk(definition):
        if isinstance(node, ast.stmt | ast.expr):
            vars(node)["file"] = file
    return definition


def _reloaded(function: FunctionType) -> Definition | None:
    file = function.__globals__.get("__file__")
    if AUTORELOAD in sys.modules and isinstance(file, str):
        linecache.cache.pop(file, None)
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(SyntaxError):
            parsed = _parse(file, "".join(source_lines(file)), rewrite_asserts=False)
            found = parsed.find_reloaded(function.__code__)
            return found and _filed(found, file)
    return None


# Equal code objects can come from different files, so the file is part of the key.
_found: dict[tuple[str, CodeType], Definition] = {}


def definition_of(function: FunctionType) -> Definition:
    code = function.__code__
    file = code.co_filename

    def search() -> Definition | None:
        for name, text in sources.texts_of(function):
            with warnings.catch_warnings(action="ignore"), contextlib.suppress(SyntaxError):
                if found := _locate(code, name, text):
                    return found if name == file else _filed(found, name)
        return None

    node = _found.get((file, code)) or search()
    if node is None:
        if os.path.isfile(file):  # An edit may change neither its size nor its coarse time stamp.
            linecache.cache.pop(file, None)
        linecache.checkcache(file)
        node = search() or _reloaded(function)
    if node is None:
        hint = "define it with `def` or `lambda` in a file or a notebook cell, or reload its module"
        if file == sources.CLOUDPICKLE_FILE:
            hint = "apply `lg.jit` or `lg.grad` before it goes to the worker: that sends its source"
        raise CompileError(
            f"the source of {function.__name__} is not available, or changed after it was loaded",
            hint,
            (Span(file, code.co_firstlineno),),
        )
    _found[file, code] = node
    return node


def library_of(value: object) -> str:
    """The top-level package that defines a module, a class or a function."""
    if isinstance(value, FunctionType):  # Its `__module__` may be that of a function it wraps.
        name = value.__globals__.get("__name__")
    elif (
        isinstance(value, type) and value.__module__ == "builtins" and value.__flags__ & _HEAP_TYPE
    ):
        name = None  # A class that was defined under `exec`, with no `__name__`.
    else:
        name = getattr(value, "__name__" if isinstance(value, ModuleType) else "__module__", None)
    return name.partition(".")[0] if isinstance(name, str) else ""


def span_of(file: str, node: ast.stmt | ast.expr) -> Span:
    file = getattr(node, "file", file)
    end = node.end_col_offset if node.end_lineno == node.lineno else None
    if end is None:
        end = len(linecache.getline(file, node.lineno).rstrip().encode())
    return Span(file, node.lineno, node.col_offset + 1, end + 1)
