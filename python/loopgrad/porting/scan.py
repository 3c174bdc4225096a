"""Finding a project's CUDA dependencies, which exporting a model hides. Nothing is run."""

from __future__ import annotations

import ast
import json
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from loopgrad.errors import first_line
from loopgrad.porting import cuda_dependencies
from loopgrad.porting.cuda_dependencies import Dependency
from loopgrad.porting.report.records import ApiUsage, Finding, SourceScan, UnreadFile
from loopgrad.support.files import decode_legacy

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
_DECLARES_ENCODING = re.compile(rb"(.*\n)?[ \t\f]*#.*coding[:=]")  # As PEP 263 defines it.


def _is_project_folder(folder: Path) -> bool:
    is_environment = os.path.exists(folder / "pyvenv.cfg")
    return not (is_environment or folder.name.startswith(".") or folder.name in _SKIPPED)


def _files(root: Path, unread: list[tuple[Path, str]]) -> Iterator[Path]:
    def note(error: OSError) -> None:
        unread.append((Path(error.filename), error.strerror or "it cannot be listed"))

    if root.is_file():
        yield root
        return
    for folder, inner, names in os.walk(root, onerror=note):
        inner[:] = sorted(name for name in inner if _is_project_folder(Path(folder, name)))
        yield from (Path(folder, name) for name in sorted(names))


def _text(data: bytes) -> str:
    """A file's text. Without a declared encoding, it is UTF-8, UTF-16 or GBK."""
    return decode_legacy(data, None if _DECLARES_ENCODING.match(data) else "gb18030")


def _notebook_code(text: str) -> str:
    """The code cells as one module, with IPython's `%` and `!` lines made comments."""
    cells = (cell["source"] for cell in json.loads(text)["cells"] if cell["cell_type"] == "code")
    return re.sub(r"(?m)^(\s*)[%!]", r"\1pass  # ", "\n".join(map("".join, cells)))


class _Visitor(ast.NodeVisitor):
    """Finds a module's dependencies with their lines, and the names under `torch` that it uses."""

    def __init__(self, tree: ast.AST) -> None:
        self.found: list[tuple[int, Dependency]] = []
        self.apis: set[str] = set()
        self._names: dict[str, str] = {}
        """The dotted name that each imported name stands for."""
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    package = alias.name.partition(".")[0]
                    self._names[alias.asname or package] = alias.name if alias.asname else package
                    self._note(alias.lineno, cuda_dependencies.of_name(alias.name))
            elif isinstance(node, ast.ImportFrom) and not node.level:
                for alias in node.names:
                    dotted = self._names[alias.asname or alias.name] = f"{node.module}.{alias.name}"
                    self._note(alias.lineno, cuda_dependencies.of_name(dotted))
        self.visit(tree)

    def _note(self, line: int, dependency: Dependency | None) -> None:
        if dependency:
            self.found.append((line, dependency))

    def _dotted(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Attribute):
            return (owner := self._dotted(node.value)) and f"{owner}.{node.attr}"
        return self._names.get(node.id) if isinstance(node, ast.Name) else None

    def visit_Name(self, node: ast.Name | ast.Attribute) -> None:
        name = self._dotted(node)
        if name and name.startswith("torch."):
            self.apis.add(name)
            self._note(node.lineno, cuda_dependencies.of_name(name))
        elif isinstance(node, ast.Attribute):
            # In a CUDA-only package, the import has been reported already.
            if not (name and cuda_dependencies.of_name(name)):
                line = node.end_lineno or node.lineno
                self._note(line, cuda_dependencies.ATTRIBUTES.get(node.attr))
            self.visit(node.value)

    visit_Attribute = visit_Name

    def visit_Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Constant):  # A bare string is documentation.
            self.visit(node.value)

    def visit_Constant(self, node: ast.Constant) -> None:
        if isinstance(node.value, str):
            self._note(node.lineno, cuda_dependencies.of_string(node.value))


def _in_lines(text: str) -> list[tuple[int, Dependency]]:
    lines = enumerate(re.split(r"\r\n|\r|\n", text), 1)
    return [
        (k, dependency)
        for k, line in lines
        if not line.lstrip().startswith("#") or "include" in line
        for dependency in cuda_dependencies.in_text(line)
    ]


def _in_file(
    path: Path, apis: set[str], unread: list[tuple[Path, str]]
) -> Iterator[tuple[int, Dependency, str]]:
    suffix = path.suffix.lower()
    if suffix in _KERNELS:
        yield 1, cuda_dependencies.KERNEL_FILE, ""
        return
    if not path.is_file() or path.stat().st_size > _MAX_BYTES:
        if suffix in _PYTHON:
            unread.append((path, "it is not a plain file of at most 16 MiB"))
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
    for number, dependency in sorted(set(_in_lines(text) if found is None else found)):
        yield number, dependency, lines[number - 1].strip()[:160]


def scan(root: Path) -> SourceScan:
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
                for line, dependency, code in _in_file(path, apis, unread):
                    findings.append(Finding(shown(path), line, code, *dependency))
            except OSError as error:
                unread.append((path, error.strerror or "it cannot be read"))
    cuda_only = sorted(filter(cuda_dependencies.of_name, apis))
    return SourceScan(
        files=count,
        findings=findings,
        unread=[UnreadFile(shown(path), reason) for path, reason in unread],
        apis=ApiUsage(len(apis), cuda_only, 1 - len(cuda_only) / max(1, len(apis))),
    )
