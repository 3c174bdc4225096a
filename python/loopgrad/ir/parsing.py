"""Reading MLIR text that a user wrote."""

from __future__ import annotations

import linecache
import re

from mlir import ir

from loopgrad.errors import CompileError, Span
from loopgrad.ir import walk
from loopgrad.ir.passes import compile_error, location_of, span_of

MAX_NESTING = 512
"""How deep brackets can nest. Each operator of an affine expression counts as one more level."""

# What MLIR calls a buffer that has no name.
_UNNAMED = "-"
_TOKENS = re.compile(
    r"""//[^\n\r]* | "(?:[^"\\\n]|\\.)*" | -> | [<>]=
    | (?P<open>[(\[{<]) | (?P<close>[)\]}>]) | (?P<separator>[,=:%])
    | (?P<operator>[-+*] | \b(?:mod|floordiv|ceildiv)\b)""",
    re.VERBOSE,
)
_ITERATORS = re.compile(
    r"""//[^\n\r]* | (?P<op>"?\b(?:linalg\.generic|vector\.contract)\b"?)
    | \biterator_types"?\s*=\s*\[(?P<kinds>[^\]]*)\]""",
    re.VERBOSE,
)
_STRING_OR_ALIAS = re.compile(r"""//.* | "[^"\n]*" | \#\w+\b(?![.<]) | [\s,]""", re.VERBOSE)
_ESCAPE = re.compile(rb"\\(?:([0-9A-Fa-f]{2})|.)")


def prepare(text: str, file: str) -> str:
    """The text as the parser should get it. Errors in `file` show its lines from now on."""
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")).encode(errors="replace").decode()
    # An entry without a modification time is never checked against the disk.
    linecache.cache[file] = len(text), None, [line + "\n" for line in text.split("\n")], file
    _check_nesting(text, file)
    _check_iterators(text, file)
    return text


def _check_nesting(text: str, file: str) -> None:
    """MLIR's parser is recursive, and has no limit but the stack's."""
    depth, starts = 0, [0]
    for token in _TOKENS.finditer(text):
        kind = token.lastgroup
        if kind == "separator":
            depth = starts[-1]
        elif kind == "close" and len(starts) > 1:
            depth = starts.pop() - 1
        elif kind in ("open", "operator"):
            depth += 1
            if kind == "open":
                starts.append(depth)
            if depth > MAX_NESTING:
                raise _error(
                    token, file, f"brackets or operators nest more than {MAX_NESTING} deep"
                )


def _check_iterators(text: str, file: str) -> None:
    """Outside the generic syntax, upstream's parser aborts on a kind that is no string."""
    is_generic = False
    for token in _ITERATORS.finditer(text):
        if token["op"]:
            is_generic = token["op"].startswith('"')
        elif token["kinds"] and not is_generic and _STRING_OR_ALIAS.sub("", token["kinds"]):
            raise _error(token, file, 'each iterator type must be "parallel" or "reduction"')


def _check_strings(text: str, file: str) -> None:
    """The bindings end the process on a name or a location that is not UTF-8."""
    for token in _TOKENS.finditer(text) if "\\" in text else ():
        if token[0].startswith('"'):
            try:
                _ESCAPE.sub(lambda m: bytes([int(m[1] or b"20", 16)]), token[0].encode()).decode()
            except UnicodeDecodeError:
                raise _error(token, file, "a string's escapes are not valid UTF-8") from None


def _error(token: re.Match[str], file: str, message: str) -> CompileError:
    line = token.string.count("\n", 0, token.start()) + 1
    return CompileError(message, trace=(Span(file, line),))


def parse(text: str, file: str) -> ir.Module:
    """The verified module in prepared text. Its locations name `file`."""

    def named(span: Span) -> Span:
        return span._replace(file=file) if span.file == _UNNAMED else span

    _check_strings(text, file)
    try:
        module = ir.Module.parse(text)
    except ir.MLIRError as failure:
        error = compile_error(failure)
        error.trace = tuple(map(named, error.trace))
        raise error from None
    for op in (module.operation, *walk.nested(module.body)):
        span = span_of(op.location)
        if span is not None and span.file == _UNNAMED:
            op.location = location_of(named(span))
    return module
