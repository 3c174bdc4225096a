"""A traced sparse matrix: a pattern, and a vector with the value of each entry."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NoReturn, Self, TypeVar

import numpy as np
from scipy import sparse

from loopgrad.errors import CompileError, NonFiniteFactor
from loopgrad.frontend.control.branches import branch
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.native import known
from loopgrad.frontend.library.records import LibraryRecord
from loopgrad.frontend.library.registry import call_checked
from loopgrad.frontend.library.scipy.sparse import patterns
from loopgrad.frontend.library.scipy.sparse.patterns import Pattern
from loopgrad.frontend.tracer.conversions import constant_of, to_array
from loopgrad.frontend.tracer.merged_values import Optional
from loopgrad.frontend.tracer.trace import Limitation, current
from loopgrad.frontend.tracer.values import Array, element_for
from loopgrad.runtime import matrices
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
    CONSTANT_PARTS = frozenset(["stored"])
    _instead_of_array = "use `@`, its methods and `scipy.sparse.linalg`, or call its `.toarray()`"

    def __init__(
        self,
        pattern: Pattern,
        values: Array,
        *,
        stored: Any = None,
        indices: tuple[Any, Any] | None = None,
    ) -> None:
        """`indices` are the rows and the columns, if the pattern lacks them. They are in bounds.

        If SciPy may have dropped entries that are zero, `stored` says which ones it has kept. The
        others stay here, since their derivatives need not be zero.
        """
        super().__init__({"pattern": pattern, "values": values, "stored": stored})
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
    def stored(self) -> Any:
        """For each entry, whether SciPy has it too. None if it has them all."""
        mask = self.parts["stored"]
        if isinstance(mask, Optional):  # Only some paths have dropped entries.
            arms = [lambda: mask.value.copy(), lambda: np.ones_like(self.values, bool)]
            mask = branch(mask.present, None, arms)
        if mask is None or not self.pattern.is_summed:  # Terms that are not zero may cancel.
            return mask
        return mask | (self.values != 0)  # A tangent has its own values, and no mask to speak of.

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

    def with_values(self, values: Any) -> Sparse:
        return Sparse(self.pattern, values, stored=self.stored, indices=self.places)

    def with_stored(self, stored: Any) -> Sparse:
        return Sparse(self.pattern, self.values, stored=stored, indices=self.places)

    def pruned(self) -> Sparse:
        """The same matrix, of which SciPy stores just the entries that are not zero now."""
        fixed = constant_of(self.values)
        return self.with_stored(None if fixed is not None and fixed.all() else self.values != 0)

    def listed(self) -> Sparse:
        """The matrix as SciPy's other formats see it. A DIA matrix's zeros are only padding."""
        return self.pruned() if self.format == "dia" else self

    def constant(self, error: CompileError) -> Any:
        if not self.is_known:
            raise error
        made = self.pattern.filled(known(self.values, error).copy())
        if (stored := self.stored) is None:
            return made
        listed = [known(x, error) for x in (stored, self.values)]
        parts = type(made).__name__, self.shape, self.format in patterns.PLAIN_FORMATS
        return matrices.sparse(*parts, *listed, *self.places)

    def described(self) -> tuple[str, list[Any]]:
        name, element = type(self._real).__name__, element_for(self.pattern.index_type)
        places = [to_array(x, element) for x in self.places]
        is_exact = self.format in patterns.PLAIN_FORMATS and self.pattern.is_summed
        return "sparse", [name, self.shape, is_exact, self.stored, self.values.copy(), *places]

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


def require_finite(is_finite: Any) -> None:
    """Without this, the call starts again with code that keeps dropped zeros out of products."""
    require(is_finite, NonFiniteFactor, Limitation("a sparse matrix has met an infinity or a NaN"))


def without_dropped(stored: Any, products: Any) -> Any:
    """Products of entries, with zero for each dropped one that has met an infinity or a NaN."""
    if stored is None or products.dtype.kind in "biu":
        return products
    if current().assumes_finite_factors:  # The mask is then dead code, mostly.
        require_finite(np.isfinite(products))
        return products
    return np.where(stored | np.isfinite(products), products, products.dtype.type(0))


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
