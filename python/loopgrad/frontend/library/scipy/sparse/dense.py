"""The `np.matrix` that a sum or `todense` of a sparse matrix gives, on its way to an ndarray."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn

import numpy as np

from loopgrad.errors import CompileError
from loopgrad.frontend.library.records import LibraryRecord
from loopgrad.frontend.library.scipy.sparse.matrix import Sparse
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.values import is_scalar
from loopgrad.support import trees


class DenseMatrix(LibraryRecord):
    FUNCTIONS: ClassVar[dict[Any, Callable[..., Any]]] = {}
    _shown = "an np.matrix"
    _instead_of_array = "convert it with `np.asarray` first, or use a class such as `csr_array`"
    _real = np.zeros((0, 0)).view(np.matrix)

    def __init__(self, array: Any) -> None:
        super().__init__({"array": array})

    def described(self) -> tuple[str, list[Any]]:
        return "matrix", [self.A]

    def __getattr__(self, name: str) -> Any:
        if name == "parts" or name.startswith("_") or not hasattr(np.matrix, name):
            raise AttributeError(f"an np.matrix has no attribute '{name}'")
        array = self.parts["array"]
        if name in ("shape", "dtype", "ndim", "size"):
            return getattr(array, name)
        if name in ("A", "A1", "T"):
            return array if name == "A" else array.ravel() if name == "A1" else DenseMatrix(array.T)
        if name in ("flatten", "ravel"):
            return functools.partial(lambda: DenseMatrix(getattr(array, name)()[None]))
        if name in ("sum", "max", "min", "mean"):
            return functools.partial(_reduced, name, array)
        self._refuse()

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, trees.Field):
            return self.parts[key]
        if not (isinstance(key, tuple) and len(key) == 2 and all(map(is_scalar, key))):
            self._refuse()
        return self.A[key]

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, Sparse):
            return NotImplemented
        return DenseMatrix(np.atleast_2d(self.A @ plain(other)))

    def _refuse(self, *_: Any) -> NoReturn:
        raise CompileError(
            "this operation on an np.matrix is not supported in compiled code",
            self._instead_of_array,
        )

    __mul__ = __rmul__ = __pow__ = __iter__ = __len__ = __bool__ = __setitem__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __hash__ = object.__hash__

    def in_place(self, name: str, other: Any) -> Any:
        self._refuse()


def _reduced(name: str, array: Any, axis: Any = None) -> Any:
    found = getattr(array, name)(axis, keepdims=axis is not None)
    return found if axis is None else DenseMatrix(found)


def plain(value: Any) -> Any:
    return value.A if isinstance(value, DenseMatrix) else value


def like(a: Sparse, array: Any) -> Any:
    """A dense matrix, in the class that an operation on `a` gives."""
    return array if a.is_array else DenseMatrix(array)


def _elementwise(function: Callable[..., Any], *operands: Any) -> Any:
    if any(isinstance(x, Sparse) for x in operands):
        return NotImplemented
    return DenseMatrix(function(*map(plain, operands)))


def _define(name: str) -> None:
    def apply(matrix: DenseMatrix, other: Any, *, is_reflected: bool) -> Any:
        if name == "mul" and not is_scalar(other):
            matrix._refuse()
        pair = (other, matrix) if is_reflected else (matrix, other)
        return _elementwise(getattr(operator, name), *pair)

    setattr(DenseMatrix, f"__{name}__", functools.partialmethod(apply, is_reflected=False))
    setattr(DenseMatrix, f"__r{name}__", functools.partialmethod(apply, is_reflected=True))


def _on_array(function: Any, matrix: Any, *args: Any, **kwargs: Any) -> Any:
    return FUNCTIONS[function](plain(matrix), *args, **kwargs)


for _name in ("add", "sub", "mul", "truediv"):
    _define(_name)
for _function in (np.asarray, np.array, np.ravel):
    DenseMatrix.FUNCTIONS[_function] = functools.partial(_on_array, _function)
for _ufunc in (np.sqrt, np.abs, np.exp, np.log, np.power, np.maximum, np.square):
    DenseMatrix.FUNCTIONS[_ufunc] = functools.partial(_elementwise, _ufunc)
DenseMatrix.FUNCTIONS[np.sum] = lambda a, axis=None: a.sum(axis)
