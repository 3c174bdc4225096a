"""Finding the syntax tree of a Python function."""

from __future__ import annotations
import __future__

import ast
import dis
import functools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

from loopgrad.errors import CompileError, Span, source_lines
from loopgrad.frontend.comprehensions import inline_generator

Definition = ast.FunctionDef | ast.Lambda

_TELLING = (
    *("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR"),
    *("LOAD_METHOD", "STORE_", "BINARY_", "COMPARE_", "UNARY_", "IS_", "RETURN_CONST"),
)


def _fingerprint(code: CodeType) -> list[object]:
    """The names, constants and operators of some code, with their lines.

    Unlike the bytecode, these are the same whether a file is compiled whole or, as in a notebook,
    one statement at a time.
    """
    return [
        _fingerprint(step.argval)
        if isinstance(step.argval, CodeType)
        else (repr(step.argval), step.positions)
        for step in dis.get_instructions(code)
        if step.opname.startswith(_TELLING) and not isinstance(step.argval, frozenset)
    ]


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from _code_objects(inner)


def _first_line(node: ast.stmt | ast.expr) -> int:
    return int([*getattr(node, "decorator_list", []), node][0].lineno)


class _File:
    """A parsed file. A walk of all its statements would take longer than tracing a function."""

    def __init__(self, file: str, text: str, future: int) -> None:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, file)
            flags = future | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            self.code = list(_code_objects(compile(tree, file, "exec", flags, dont_inherit=True)))
        self._unread = tree.body
        self._functions: list[Definition] = []

    def functions_at(self, line: int) -> list[Definition]:
        for top in [x for x in self._unread if _first_line(x) <= line <= (x.end_lineno or line)]:
            self._unread.remove(top)
            for node in list(ast.walk(top)):
                if isinstance(node, ast.For):
                    inline_generator(node)
                elif isinstance(node, ast.FunctionDef | ast.Lambda):
                    self._functions.append(node)
        return [node for node in self._functions if _first_line(node) == line]


_parse = functools.lru_cache(maxsize=64)(_File)


def _holds(node: Definition, code: CodeType) -> bool:
    """Whether the instructions of `code` come from the body of a definition on its line."""
    if isinstance(node, ast.FunctionDef):
        return node.name == code.co_name
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    places = [
        step.positions for step in dis.get_instructions(code) if step.opname != "RETURN_VALUE"
    ]
    return code.co_name == "<lambda>" and all(
        start <= (p.lineno, p.col_offset) and (p.end_lineno, p.end_col_offset) <= end
        for p in places
        if p and p.end_col_offset
    )


def _locate(code: CodeType, text: str) -> Definition | None:
    # In a notebook, an earlier cell may have asked for the feature.
    future = code.co_flags & __future__.annotations.compiler_flag
    try:
        parsed = _parse(code.co_filename, text, future)
    except SyntaxError:
        return None
    # pytest rewrites assert statements, so the code of its test files matches no source.
    rewritten = any("@pytest_ar" in each.co_names for each in (code, *_code_objects(code)))
    twins = (each for each in parsed.code if each.co_firstlineno == code.co_firstlineno)
    if not rewritten and _fingerprint(code) not in map(_fingerprint, twins):
        return None
    candidates = [node for node in parsed.functions_at(code.co_firstlineno) if _holds(node, code)]
    return max(candidates, key=lambda node: node.col_offset, default=None)


# Equal code objects can come from different files, so the file is part of the key.
_found: dict[tuple[str, CodeType], Definition] = {}


def definition_of(function: FunctionType) -> Definition:
    code = function.__code__
    file = code.co_filename

    def search() -> Definition | None:
        return _locate(code, "".join(source_lines(file, function.__globals__)))

    node = _found.get((file, code)) or search()
    if node is None:
        linecache.checkcache(file)
        node = search()
    if node is None:
        raise CompileError(
            f"the source of {function.__name__} is not available, or changed after it was loaded",
            "define it with `def` or `lambda` in a file or a notebook cell, or reload its module",
            (Span(file, code.co_firstlineno),),
        )
    _found[file, code] = node
    return node


def library_of(value: object) -> str:
    """The top-level package that defines a module, a class or a function."""
    if isinstance(value, FunctionType):  # Its `__module__` may be that of a function it wraps.
        name = value.__globals__.get("__name__")
    else:
        name = getattr(value, "__name__" if isinstance(value, ModuleType) else "__module__", None)
    return name.partition(".")[0] if isinstance(name, str) else ""


def span_of(file: str, node: ast.stmt | ast.expr) -> Span:
    end = node.end_col_offset if node.end_lineno == node.lineno else None
    if end is None:
        end = len(linecache.getline(file, node.lineno).rstrip().encode())
    return Span(file, node.lineno, node.col_offset + 1, end + 1)
