"""A traced sparse matrix: a pattern, and a vector with the value of each entry."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NoReturn, Self, TypeVar

import numpy as np
from scipy import sparse

from loopgrad.errors import CompileError
from loopgrad.frontend.library.native import known
from loopgrad.frontend.library.records import LibraryRecord
from loopgrad.frontend.library.registry import call_checked
from loopgrad.frontend.library.scipy.sparse import patterns
from loopgrad.frontend.library.scipy.sparse.patterns import Pattern
from loopgrad.frontend.tracer.conversions import to_array
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Array, element_for
from loopgrad.support import trees

_Function = TypeVar("_Function", bound=Callable[..., Any])

METHODS: dict[str, Callable[..., Any]] = {}
PROPERTIES: dict[str, Callable[[Sparse], Any]] = {}
"""Those of sparse matrices. The other modules of this package fill the tables."""


def method(*names: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        METHODS.update(dict.fromkeys(names, function))
        return function

    return register


def attribute(*names: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        PROPERTIES.update(dict.fromkeys(names, function))
        return function

    return register


class Sparse(LibraryRecord):
    FUNCTIONS: ClassVar[dict[Any, Callable[..., Any]]] = {}
    counted: Sparse | None = None
    """With `drops_zeros`: a matrix with as many nonzeros as SciPy has entries, if one is known."""
    _instead_of_array = "use `@`, its methods and `scipy.sparse.linalg`, or call its `.toarray()`"

    def __init__(
        self,
        pattern: Pattern,
        values: Array,
        *,
        drops_zeros: bool = False,
        indices: tuple[Any, Any] | None = None,
    ) -> None:
        """`indices` are the rows and the columns, if the pattern lacks them. They are in bounds.

        With `drops_zeros`, SciPy would not store those of the entries that are zero. They stay
        here, since their derivatives need not be zero.
        """
        # A string passes through a derivative as a constant, and can still vary in a loop.
        zeros = "dropped" if drops_zeros else "stored"
        super().__init__({"pattern": pattern, "values": values, "zeros": zeros})
        if pattern.rows is None:
            assert indices is not None
            self.parts |= {"rows": indices[0], "columns": indices[1]}

    @classmethod
    def from_fields(cls, names: Iterable[str], children: Iterable[Any]) -> Self:
        made = super().from_fields(names, children)
        if getattr(made.parts["values"], "ndim", 1) != 1:
            raise CompileError(
                "there is no stack of sparse matrices", "pass or return the `.data` of each"
            )
        return made

    @property
    def pattern(self) -> Pattern:
        found: Pattern = self.parts["pattern"]
        return found

    @property
    def values(self) -> Any:
        return self.parts["values"]

    @property
    def is_known(self) -> bool:
        """Whether the places of the entries are known when compiling."""
        return self.pattern.rows is not None

    @property
    def places(self) -> tuple[Any, Any]:
        """The row and the column of each entry, as real or as traced arrays."""
        return (
            self.pattern.indices if self.is_known else (self.parts["rows"], self.parts["columns"])
        )

    @property
    def drops_zeros(self) -> bool:
        return not isinstance(self.parts["zeros"], str) or self.parts["zeros"] == "dropped"

    @property
    def is_array(self) -> bool:
        """Whether it follows the rules of an ndarray, and not those of `np.matrix`."""
        return isinstance(self.pattern.model, sparse.sparray)

    @property
    def _real(self) -> Any:
        return self.pattern.model

    @property
    def _shown(self) -> str:
        return f"a {type(self._real).__name__}"

    @property
    def shape(self) -> tuple[Any, Any]:
        return self.pattern.shape

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def format(self) -> str:
        return str(self._real.format)

    def model(self) -> Any:
        """A copy of the pattern's model. Many of SciPy's functions sort their operands in place.

        It needs a fixed shape. An operation that works out its result's shape itself uses `models`.
        """
        for size in self.shape:
            operator.index(size)
        return self._real.copy()

    def with_values(self, values: Any, *, drops_zeros: bool = False) -> Sparse:
        drops_zeros |= self.drops_zeros
        made = Sparse(self.pattern, values, drops_zeros=drops_zeros, indices=self.places)
        return made.counted_as(self.counted)

    def counted_as(self, other: Sparse | None) -> Sparse:
        self.counted = other
        return self

    def pruned(self) -> Sparse:
        """The same matrix, of which SciPy stores just the entries that are not zero now."""
        now = Sparse(self.pattern, self.values.snapshot(), indices=self.places)
        return self.with_values(self.values, drops_zeros=True).counted_as(now)

    def constant(self, error: CompileError) -> Any:
        if not self.is_known:
            raise error
        made = self.pattern.filled(known(self.values, error).copy())
        if self.drops_zeros and self.format in patterns.PLAIN_FORMATS:
            made.eliminate_zeros()
        return made

    def described(self) -> tuple[str, list[Any]]:
        name, element = type(self._real).__name__, element_for(self.pattern.index_type)
        places = [to_array(x, element) for x in self.places]
        is_exact = self.format in patterns.PLAIN_FORMATS and self.pattern.is_summed
        return "sparse", [name, self.shape, is_exact, self.drops_zeros, self.values.copy(), *places]

    def assign(self, name: str, value: Any) -> None:
        if name != "data":
            super().assign(name, value)
        METHODS["__set_data__"](self, value)

    def __getattr__(self, name: str) -> Any:
        if name in PROPERTIES:
            return PROPERTIES[name](self)
        if name.startswith("_") or name == "parts" or not hasattr(self._real, name):
            raise AttributeError(f"a sparse matrix of this class has no attribute '{name}'")
        if name not in METHODS:
            self._refuse(f"`.{name}`")
        return functools.partial(call_checked, f".{name}()", METHODS[name], self)

    def _refuse(self, what: str = "this operation") -> NoReturn:
        raise CompileError(
            f"{what} is not supported on {self._shown} in compiled code",
            "write it with what docs/sparse.md lists for sparse matrices, or use `.toarray()`",
        )

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, trees.Field):
            return self.parts[key]
        current().look_at(self)
        return METHODS["__getitem__"](self, key)


def _special(name: str) -> Callable[..., Any]:
    return lambda self, *args: METHODS[name](self, *args) if name in METHODS else self._refuse()


_ARITHMETIC = "add sub mul truediv matmul pow".split()
for _name in [
    *_ARITHMETIC,
    *(f"r{name}" for name in _ARITHMETIC),
    *"imul itruediv eq ne lt le gt ge neg abs setitem iter len bool".split(),
]:
    setattr(Sparse, f"__{_name}__", _special(f"__{_name}__"))


def models(*operands: Sparse) -> list[Any]:
    """Their models, or else ones that give only the classes, if any shape is symbolic."""
    if any(each.pattern.extents for each in operands):
        return [type(each._real)(patterns.ANY_SHAPE) for each in operands]
    return [each.model() for each in operands]


def adopt(matrix: Any) -> Sparse:
    """A matrix of SciPy's, as a constant of the trace."""
    pattern, values = patterns.split(matrix)
    return Sparse(pattern, to_array(values))


PROPERTIES["ndim"] = lambda _: 2
Sparse.FUNCTIONS[np.shape] = lambda a: a.shape
Sparse.FUNCTIONS[np.ndim] = lambda _: 2
