"""Finding a project's ties to CUDA, which exporting a model hides. Nothing is run."""

from __future__ import annotations

import ast
import contextlib
import io
import json
import os
import re
import tokenize
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from loopgrad.errors import first_line
from loopgrad.porting import cuda_dependencies
from loopgrad.porting.cuda_dependencies import Dependency
from loopgrad.support.files import decode

_PYTHON = (".py", ".pyw", ".ipynb")
_KERNELS = (".cu", ".cuh")
_TEXT = (
    ".sh",
    ".bash",
    ".yaml",
    ".yml",
    ".toml",
    ".cfg",
    ".ini",
    ".json",
    ".c",
    ".cc",
    ".cpp",
    ".h",
    ".hpp",
)
_TEXT_NAMES = re.compile(
    r"(?i)(requirements|constraints).*\.(txt|in)|CMakeLists\.txt|Dockerfile.*|Makefile"
)
_SKIPPED = ("node_modules", "__pycache__", "site-packages")
_MAX_BYTES = 16 << 20


def _is_own(folder: Path) -> bool:
    is_environment = os.path.exists(folder / "pyvenv.cfg")
    return not (is_environment or folder.name.startswith(".") or folder.name in _SKIPPED)


def _files(root: Path, unread: list[tuple[Path, str]]) -> Iterator[Path]:
    def note(error: OSError) -> None:
        unread.append((Path(error.filename), error.strerror or "it cannot be listed"))

    if root.is_file():
        yield root
        return
    for folder, inner, names in os.walk(root, onerror=note):
        inner[:] = sorted(name for name in inner if _is_own(Path(folder, name)))
        yield from (Path(folder, name) for name in sorted(names))


def _text(data: bytes) -> str:
    """By its declared encoding, or else as UTF-8, UTF-16, GBK or Latin-1."""
    with contextlib.suppress(SyntaxError, UnicodeError, LookupError):
        return data.decode(tokenize.detect_encoding(io.BytesIO(data).readline)[0])
    with contextlib.suppress(UnicodeError):
        return decode(data)
    with contextlib.suppress(UnicodeError):
        return data.decode("gb18030")
    return data.decode("latin-1")


def _notebook_code(text: str) -> str:
    cells = (cell["source"] for cell in json.loads(text)["cells"] if cell["cell_type"] == "code")
    return re.sub(r"(?m)^(\s*)[%!]", r"\1pass  # ", "\n".join(map("".join, cells)))


class _Visitor(ast.NodeVisitor):
    def __init__(self, tree: ast.AST) -> None:
        self.found: list[tuple[int, Dependency]] = []
        self.apis: set[str] = set()
        self._names: dict[str, str] = {}
        for node in ast.walk(tree):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                if isinstance(node, ast.Import):
                    whole = alias.name
                    self._names[alias.asname or whole.partition(".")[0]] = (
                        whole if alias.asname else whole.partition(".")[0]
                    )
                elif not node.level:  # type: ignore[attr-defined]
                    whole = self._names[alias.asname or alias.name] = f"{node.module}.{alias.name}"  # type: ignore[attr-defined]
                else:
                    continue
                self._note(alias, cuda_dependencies.of_name(whole))
        self.visit(tree)

    def _note(self, node: Any, tie: Dependency | None) -> None:
        self.found += [(node.lineno, tie)] if tie else []

    def _dotted(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Attribute):
            return (owner := self._dotted(node.value)) and f"{owner}.{node.attr}"
        return self._names.get(node.id) if isinstance(node, ast.Name) else None

    def visit_Name(self, node: ast.Name | ast.Attribute) -> None:
        name = self._dotted(node)
        if name and name.startswith("torch."):
            self.apis.add(name)
            self._note(node, cuda_dependencies.of_name(name))
        elif isinstance(node, ast.Attribute):
            if node.attr in cuda_dependencies.ATTRIBUTES and not (
                name and cuda_dependencies.of_name(name)
            ):
                self.found.append(
                    (node.end_lineno or node.lineno, cuda_dependencies.ATTRIBUTES[node.attr])
                )
            self.visit(node.value)

    visit_Attribute = visit_Name

    def visit_Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Constant):  # That would be documentation.
            self.visit(node.value)

    def visit_Constant(self, node: ast.Constant) -> None:
        self._note(
            node, cuda_dependencies.of_string(node.value) if isinstance(node.value, str) else None
        )


def _in_lines(text: str) -> list[tuple[int, Dependency]]:
    lines = enumerate(re.split(r"\r\n|\r|\n", text), 1)
    return [
        (k, tie)
        for k, line in lines
        if not line.lstrip().startswith("#") or "include" in line
        for tie in cuda_dependencies.in_text(line)
    ]


def _in_file(
    path: Path, apis: set[str], unread: list[tuple[Path, str]]
) -> Iterator[tuple[int, Dependency, str]]:
    suffix = path.suffix.lower()
    if suffix in _KERNELS:
        yield 1, cuda_dependencies.KERNEL_FILE, ""
        return
    if not path.is_file() or path.stat().st_size > _MAX_BYTES:
        unread += [(path, "it is not a plain file of at most 16 MiB")] * (suffix in _PYTHON)
        return
    text, found = _text(path.read_bytes()), None
    if suffix in _PYTHON:
        try:
            text = _notebook_code(text) if suffix == ".ipynb" else text
            with warnings.catch_warnings(action="ignore"):
                visitor = _Visitor(ast.parse(text))
            found = visitor.found
            apis |= visitor.apis
        except (SyntaxError, ValueError, KeyError, TypeError, RecursionError, MemoryError) as error:
            unread.append(
                (path, f"it does not parse, so only its text was searched: {first_line(error)}")
            )
    lines = re.split(r"\r\n|\r|\n", text)
    for number, tie in sorted(set(_in_lines(text) if found is None else found)):
        yield number, tie, lines[number - 1].strip()[:160]


def scan(root: Path) -> dict[str, Any]:
    findings, count = [], 0
    apis: set[str] = set()
    unread: list[tuple[Path, str]] = []

    def shown(path: Path) -> str:
        return os.fsencode(path.name if path == root else path.relative_to(root)).decode(
            errors="replace"
        )

    for path in _files(root, unread):
        if path.suffix.lower() in (*_PYTHON, *_KERNELS, *_TEXT) or _TEXT_NAMES.fullmatch(path.name):
            count += 1
            try:
                for line, tie, code in _in_file(path, apis, unread):
                    findings.append(
                        {"file": shown(path), "line": line, "code": code, **tie._asdict()}
                    )
            except OSError as error:
                unread.append((path, error.strerror or "it cannot be read"))
    tied = sorted(filter(cuda_dependencies.of_name, apis))
    return {
        "files": count,
        "findings": findings,
        "unread": [{"file": shown(path), "reason": reason} for path, reason in unread],
        "apis": {
            "used": len(apis),
            "tied_to_cuda": tied,
            "share": 1 - len(tied) / max(1, len(apis)),
        },
    }
