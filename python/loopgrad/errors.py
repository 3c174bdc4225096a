"""The exceptions that loopgrad raises, and how they show the user's source."""

from __future__ import annotations

import linecache
import sys
from typing import Any, NamedTuple


def source_lines(file: str, scope: dict[str, Any] | None = None) -> list[str]:
    """The lines of a file, of a notebook cell, or of the program given to `python -c`."""
    lines = linecache.getlines(file, scope)
    if not lines and file == "<string>" and sys.argv[:1] == ["-c"]:
        return sys.orig_argv[-len(sys.argv) :][0].splitlines(keepends=True)
    return lines


class Span(NamedTuple):
    """A place in a source file. Lines and columns count from 1; column 0 is unknown."""

    file: str
    line: int
    column: int = 0
    end_column: int = 0

    def text(self) -> str:
        """The source at this place, or its whole line. It is empty if that cannot be read."""
        text = "".join(source_lines(self.file)[self.line - 1 : self.line]).rstrip()
        if self.column < self.end_column:
            text = text.encode()[self.column - 1 : self.end_column - 1].decode(errors="ignore")
        return text.strip()

    def show(self) -> str:
        """The file and line, then the source with a caret under it, where that can be read."""
        heading = f'  File "{self.file}", line {self.line}'
        text = "".join(source_lines(self.file)[self.line - 1 : self.line]).rstrip()
        if not text:
            return heading
        shown = f"{heading}\n    {text.lstrip()}"
        if not self.column:
            return f"{shown}\n    ^"
        # Columns count UTF-8 bytes, as in Python's syntax trees.
        start, end = (
            len(text.encode()[: column - 1].decode(errors="ignore"))
            for column in (self.column, max(self.column, self.end_column))
        )
        indent = len(text) - len(text.lstrip())
        return f"{shown}\n    {' ' * (start - indent)}{'^' * max(1, end - start)}"


class Error(Exception):
    """The base class of loopgrad's own errors."""


class CompileError(Error):
    """A program that loopgrad refuses. The message says where, why, and what to write instead."""

    def __init__(self, message: str, hint: str | None = None, trace: tuple[Span, ...] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.trace = trace  # The outermost call first.

    def __reduce__(self) -> tuple[Any, ...]:
        return CompileError, (self.message, self.hint, self.trace)

    @property
    def filename(self) -> str | None:
        return self.trace[-1].file if self.trace else None

    @property
    def lineno(self) -> int | None:
        return self.trace[-1].line if self.trace else None

    def __str__(self) -> str:
        place = f"{self.filename}:{self.lineno}: " if self.trace else ""
        lines = [place + self.message, *(span.show() for span in self.trace[-6:])]
        return "\n".join([*lines, f"Hint: {self.hint}"] if self.hint else lines)


class BudgetError(Error, ValueError):
    """A gradient's `memory` is too small. The message names the least that works."""


class NonFiniteError(Error, FloatingPointError):
    """`check_finite` has found a NaN or an overflow."""


class ConvergenceError(Error, RuntimeError):
    """A solve, or the derivative of a loop that stops on a tolerance, did not converge."""


class DriftError(Error, RuntimeError):
    """Undoing the steps of `reversible` did not lead back to their start."""


class FallbackWarning(UserWarning):
    """An operator of an imported model runs in its framework, and not as generated code."""


class UnitExtent(ValueError):
    """Compiled code met an extent of 1 that it does not broadcast. The call is compiled again."""

    def __init__(self, message: str, span: Span | None = None) -> None:
        super().__init__(message)
        self.span = span


class WrongGuess(ValueError):
    """Compiled code met other indices than it was compiled for. The call is compiled again."""


class ComplexEigenvalues(ValueError):
    """Compiled code took a matrix's eigenvalues to be real. The call is compiled again."""


class NonFiniteFactor(ValueError):
    """Compiled code took the factors of a sparse matrix to be finite. It is compiled again."""


class NanDerivative(FloatingPointError):
    """Compiled code found a NaN in a derivative. The call is run again with careful derivatives."""


class SimulatorError(Error, RuntimeError):
    """The NPU's simulator has met a race, a deadlock, a misused flag or a bad address."""


def first_line(error: BaseException) -> str:
    """Enough of another library's error to name its cause."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return lines[0][:300] if lines else type(error).__name__
