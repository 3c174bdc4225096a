"""The objects of a library that hold traced arrays, such as sparse matrices."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NoReturn, Self

from loopgrad.errors import CompileError
from loopgrad.frontend.tracer.trace import current
from loopgrad.support import trees


class LibraryRecord(trees.Record):
    """It passes through loops, branches and derivatives as a container of its parts."""

    FUNCTIONS: ClassVar[dict[Any, Callable[..., Any]]] = {}
    """The library functions that take one of these as their first argument."""
    CONSTANT_PARTS: ClassVar[frozenset[str]] = frozenset()
    """The parts that a derivative by the record leaves out. It has None for each."""

    __array_ufunc__ = None  # So NumPy's scalars, and traced arrays, leave operators to it.

    def __init__(self, parts: dict[str, Any]) -> None:
        self.parts = parts
        self._region = current().innermost

    @property
    def _shown(self) -> str:
        raise NotImplementedError

    @property
    def is_tree(self) -> bool:
        return True

    def fields(self) -> list[trees.Field]:
        return [*map(trees.Field, self.parts)]

    @classmethod
    def from_fields(cls, names: Iterable[str], children: Iterable[Any]) -> Self:
        made = cls.__new__(cls)
        LibraryRecord.__init__(made, dict(zip(map(str, names), children, strict=True)))
        return made

    def in_place(self, name: str, other: Any) -> Any:
        """An operator such as `imul`, or NotImplemented."""
        return getattr(type(self), f"__{name}__", lambda *_: NotImplemented)(self, other)

    def __getitem__(self, key: Any) -> Any:
        return self.parts[key]

    def constant(self, error: CompileError) -> Any:
        """The library's own object, if all is known. Otherwise refuse with `error`."""
        raise error

    def described(self) -> tuple[str, list[Any]]:
        """The name of a recipe that builds the library's own object, and what that takes."""
        raise CompileError(f"compiled code cannot return {self._shown}", "return what it computes")

    def assign(self, name: str, value: Any) -> None:
        self._refuse_change(f"`.{name}` of {self._shown} cannot be assigned", "build a new one")

    @property
    def is_local(self) -> bool:
        """Whether it was made in the loop or branch that is being traced."""
        return self._region is current().innermost

    def replace_parts(self, parts: dict[str, Any], hint: str) -> None:
        """Regions keep no journal of the parts, so only the one that made it may do this."""
        if not self.is_local:
            place = "inside a run-time loop or branch, unless it is made there"
            self._refuse_change(f"{self._shown} cannot be changed this way {place}", hint)
        current().note_change(self)
        self.parts = dict(parts)

    def _refuse_change(self, message: str, hint: str) -> NoReturn:
        raise CompileError(message, hint)


def is_sparse(value: Any) -> bool:
    """Whether it is a real matrix of scipy.sparse. This does not import SciPy."""
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(value))


def adopt_sparse(matrix: Any) -> Any:
    return importlib.import_module("loopgrad.frontend.library.scipy.sparse.matrix").adopt(matrix)
