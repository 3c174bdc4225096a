"""Reading a user's MLIR module, as text or as bytecode."""

from __future__ import annotations

import hashlib
import linecache
import re

from mlir import ir

from loopgrad.errors import CompileError, Span
from loopgrad.ir import _compiler, headroom
from loopgrad.support.files import decode

MAX_NESTING = 512
"""How deep brackets can nest. Each operator of an affine expression counts as one more level."""

UNNAMED = "<mlir>"
"""The file of a module that was given as a string."""

_BYTECODE_MAGIC = b"ML\xefR"
_TOKENS = re.compile(
    r"""//[^\n\r]* | "(?:[^"\\\n]++|\\.)*+" | -> | [<>]=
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


def prepare(source: str | bytes, file: str) -> tuple[str | bytes, str]:
    """A module as the parser should get it, either a text or bytecode, and a name for its file.

    From now on, errors in that file show the text's lines. `UNNAMED` is made unique, so that
    texts without a file do not show each other's lines.
    """
    file = file.encode(errors="replace").decode()
    if isinstance(source, bytes) and source.startswith(_BYTECODE_MAGIC):
        return source, file
    # A byte that is not UTF-8 is harmless in a comment, and the parser reports it anywhere else.
    text = decode(source, "replace") if isinstance(source, bytes) else source
    data = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")).encode(errors="replace")
    if file == UNNAMED:
        file = f"<mlir {hashlib.sha256(data).hexdigest()[:8]}>"
    text = data.decode()
    # An entry without a modification time is never checked against the disk.
    linecache.cache[file] = len(text), None, [line + "\n" for line in text.split("\n")], file
    _check_nesting(text, file)
    _check_iterators(text, file)
    return text, file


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


def parse(source: str | bytes, file: str) -> ir.Module:
    """The verified module in what `prepare` returned. Locations in a text name `file`."""
    if isinstance(source, str):
        _check_strings(source, file)
    headroom.require_for_constant(len(source))
    found = _compiler.parse_module(ir.Context.current, source, file)
    if not isinstance(found, tuple):
        return ir.Module._CAPICreate(found)
    message, place = (text.decode(errors="replace") for text in found[:2])
    line, column = found[2:]
    if isinstance(source, bytes) and not line:
        raise CompileError(
            f"cannot read the bytecode of {file}: {message}",
            f"it may be cut short, or written by an MLIR newer than {_compiler.LLVM_VERSION}",
        )
    raise CompileError(message, trace=(Span(place, line, column, column),) if line else ())
