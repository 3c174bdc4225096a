"""The operators of sparse matrices, and their element-wise methods."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from loopgrad.errors import CompileError
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.numpy import ufuncs
from loopgrad.frontend.library.scipy.sparse import (
    dense,
    drafts,
    entries,
    formats,
    patterns,
    products,
)
from loopgrad.frontend.library.scipy.sparse.dense import DenseMatrix
from loopgrad.frontend.library.scipy.sparse.matrix import (
    Sparse,
    adopt,
    attribute,
    method,
    models,
    without_dropped,
)
from loopgrad.frontend.tracer.trace import Limitation
from loopgrad.frontend.tracer.values import Traced, asarray, dtype_of, python_type
from loopgrad.ir.index import is_

_DENSE = Limitation("the result would not be zero where the matrix is; use `.toarray()` first")


def _operand(value: Any) -> Any:
    """A sparse matrix, a dense array with axes, or a scalar."""
    if isinstance(value := drafts.finished(value), Sparse):
        return value
    value = ufuncs.operand(dense.plain(value))
    return value if python_type(value) or value.ndim else value[()]


def _is_number(value: Any) -> bool:
    return not isinstance(value, Sparse) and not np.ndim(value)


def _is_zero(value: Any) -> bool:
    return _is_number(value) and not isinstance(value, Traced) and value == 0


def _merged(function: Callable[[Any, Any], Any], model: Any, a: Sparse, b: Sparse) -> Sparse:
    """A function of corresponding elements, at the entries of SciPy's result for the models."""
    if a.is_known and b.is_known:
        pattern, _ = patterns.split(model)
        values = function(*(entries.values_at(x, *pattern.indices) for x in (a, b)))
        return products.without_zeros(Sparse(pattern, values))
    both = entries.summed(_stacked(model, a, b, b.values))
    values = function(*(entries.values_at(x, *both.places) for x in (a, b)))
    return both.with_values(values).pruned()


def _stacked(model: Any, a: Sparse, b: Sparse, values: Any) -> Sparse:
    """The entries of `a`, and then those of `b` with other values."""
    for sizes in zip(a.shape, b.shape, strict=True):
        entries.require_same_size(*sizes, "inconsistent shapes")
    parts = zip((*a.places, a.values), (*b.places, values), strict=True)
    return entries.assemble(model, *map(np.concatenate, parts), shape=a.shape)


def _sum(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    a, b = _operand(left), _operand(right)
    if isinstance(a, Sparse) and isinstance(b, Sparse):
        model = operator.add(*models(a, b))
        if function is operator.sub:  # Ones would cancel, so only the class is taken from this.
            model = model.asformat(operator.sub(*models(a, b)).format)
        if a.is_known and b.is_known:
            return _merged(function, model, a, b)
        values = function(0, b.values.astype(np.result_type(a.dtype, b.dtype)))
        return products.without_zeros(_stacked(model, a, b, values))
    matrix, other = (a, b) if isinstance(a, Sparse) else (b, a)
    if _is_zero(other):
        return -matrix if function is operator.sub and matrix is b else matrix.copy()
    if _is_number(other):
        raise CompileError(
            "a number cannot be added to a sparse matrix",
            "add a multiple of `scipy.sparse.eye_array`, and start a total from an empty matrix",
        )
    full, other = formats.to_dense(matrix), np.broadcast_to(other, matrix.shape)
    return dense.like(matrix, function(full, other) if matrix is a else function(other, full))


method("__add__")(functools.partial(_sum, operator.add))
method("__sub__")(functools.partial(_sum, operator.sub))
method("__radd__")(lambda a, other: _sum(operator.add, other, a))
method("__rsub__")(lambda a, other: _sum(operator.sub, other, a))
method("__neg__")(lambda a: a.with_values(-a.values))


def _scaled(a: Sparse, values: Any, factor: Any) -> Sparse:
    is_finite = not isinstance(factor, Traced) and np.isfinite(factor)
    return a.with_values(values if is_finite else without_dropped(a.stored, values))


@method("multiply")
def _multiply(a: Sparse, other: Any) -> Sparse:
    other = _operand(other)
    if _is_number(other):
        return _scaled(a, a.values * other, other)
    if isinstance(other, Sparse):
        if not patterns.is_symbolic((*a.shape, *other.shape)) and other.shape != a.shape:
            a._refuse("broadcasting against a sparse operand")
        return _merged(operator.mul, type(a._real).multiply(*models(a, other)), a, other)
    a, other = a.listed(), np.atleast_2d(other)
    if a.pattern.extents and other.ndim == 2:
        shape = tuple(
            1 if is_(n, 1) else k for n, k in zip(other.extents, patterns.ANY_SHAPE, strict=True)
        )
        for own, given, kept in zip(a.shape, other.shape, shape, strict=True):
            entries.require_same_size(own, given if kept > 1 else own, "inconsistent shapes")
    elif np.broadcast_shapes(a.shape, shape := tuple(map(int, other.shape))) != a.shape:
        a._refuse("broadcasting to a larger shape")
    rows, columns = a.places
    width = other.shape[1] if a.pattern.extents else shape[1]
    places = rows * (width if shape[0] > 1 else 0) + columns * int(shape[1] > 1)
    stored = a.stored
    values = without_dropped(stored, a.values * entries.take(other.flatten(), places))
    model = models(a)[0].multiply(np.ones(shape))
    return entries.assemble(model, rows, columns, values, shape=a.shape, stored=stored)


def _extreme(ufunc: np.ufunc, a: Sparse, other: Any) -> Sparse:
    other = _operand(other)
    if isinstance(other, Sparse):
        return _merged(ufunc, type(a._real).maximum(*models(a, other)), a, other)
    if not _is_number(other):
        a._refuse(f"`.{ufunc.__name__}` of a dense array")
    require(ufunc(0, other) == 0, ValueError, _DENSE)
    a = entries.sorted_in_place(a if a.format == "csc" else formats.as_format(a, "csr"))
    return a.with_values(ufunc(a.values, other)).pruned()


method("maximum")(functools.partial(_extreme, np.maximum))
method("minimum")(functools.partial(_extreme, np.minimum))


def _product(left: Any, right: Any) -> Any:
    a, b = _operand(left), _operand(right)
    if isinstance(a, Sparse) and isinstance(b, Sparse):
        return products.times_sparse(a, b)
    other = b if isinstance(a, Sparse) else a
    if np.ndim(other) not in (1, 2):
        raise ValueError("a product with a sparse matrix takes a vector or a matrix")
    if isinstance(a, Sparse):
        found = products.times_dense(a, b)
    else:  # The transpose shares the values, so that a loop can lay them out ahead of itself.
        rows, columns = b.places
        flipped = Sparse(b.pattern.transposed, b.values, stored=b.stored, indices=(columns, rows))
        found = products.times_dense(flipped, a.T).T
    return DenseMatrix(found) if DenseMatrix in (type(left), type(right)) else found


method("__matmul__")(_product)
method("__rmatmul__")(lambda a, other: _product(other, a))


@method("dot")
def _dot(a: Sparse, other: Any) -> Any:
    return _multiply(a, other) if _is_number(_operand(other)) else _product(a, other)


@method("__mul__")
def _times(a: Sparse, other: Any) -> Any:
    return _multiply(a, other) if a.is_array else _dot(a, other)


@method("__rmul__")
def _times_reflected(a: Sparse, other: Any) -> Any:
    return _multiply(a, other) if a.is_array or _is_number(_operand(other)) else _product(other, a)


@method("__truediv__")
def _divide(a: Sparse, other: Any) -> Sparse:
    other = _operand(other)
    if isinstance(other, Sparse):
        a._refuse("division by a sparse matrix")
    if not _is_number(other):
        return _multiply(a, 1.0 / other)
    one = (python_type(other) or dtype_of(other).type)(1)
    dtype = (type(a._real)((1, 1), dtype=a.dtype) / one).dtype
    return _scaled(a, a.values.astype(dtype) * (factor := 1.0 / other), factor)


@method("__imul__")
def _scale_in_place(a: Sparse, other: Any) -> Any:
    if not _is_number(other := _operand(other)):
        return NotImplemented
    stored = a.stored
    np.multiply(a.values, other, out=a.values)
    if stored is not None:
        a.values[...] = without_dropped(stored, a.values)
    return a


@method("__itruediv__")
def _divide_in_place(a: Sparse, other: Any) -> Any:
    other = _operand(other)
    return _scale_in_place(a, 1.0 / other) if _is_number(other) else NotImplemented


@method("power")
def _power(a: Sparse, n: Any) -> Sparse:
    if not _is_number(n := _operand(n)):
        raise ValueError("the exponent of a sparse matrix must be a number")
    require(asarray(n) != 0, ValueError, _DENSE)
    a = entries.sorted_in_place(a)
    return a.with_values(without_dropped(a.stored, a.values**n))


def matrix_power(A: Sparse, power: Any) -> Any:
    power = operator.index(power)
    if A.shape[0] != A.shape[1] or power < 0:
        raise ValueError("a power takes a square matrix, and an exponent that is not negative")
    if not power:
        return adopt(sparse.eye_array(A.shape[0], dtype=A.dtype))
    if power == 1:
        return A.copy()
    half = matrix_power(A, power // 2)
    return A @ half @ half if power % 2 else half @ half


method("__pow__")(lambda a, n: _power(a, n) if a.is_array else matrix_power(a, n))


def _comparison(name: str, a: Sparse, other: Any) -> Sparse:
    compare, other = getattr(operator, name), _operand(other)
    if not _is_number(other):
        a._refuse("a comparison with an array")
    require(np.logical_not(compare(0, other)), ValueError, _DENSE)
    a = entries.sorted_in_place(a if a.format == "csc" else formats.as_format(a, "csr"))
    return a.with_values(compare(a.values, other)).pruned()


def _elementwise(ufunc: np.ufunc, a: Sparse) -> Sparse:
    a = entries.sorted_in_place(a)
    return a.with_values(ufunc(a.values))


for _name in "ne lt le gt ge".split():
    method(f"__{_name}__")(functools.partial(_comparison, _name))
for _name in """
sin tan arcsin arctan sinh tanh arcsinh arctanh rint sign expm1 log1p deg2rad rad2deg floor ceil
trunc sqrt conjugate
""".split():
    _function = functools.partial(_elementwise, getattr(np, _name))
    Sparse.FUNCTIONS[getattr(np, _name)] = method(_name)(_function)
Sparse.FUNCTIONS[np.abs] = method("__abs__")(functools.partial(_elementwise, np.abs))
method("conj")(lambda a: a.with_values(np.conjugate(a.values)))
attribute("real")(lambda a: a.with_values(a.values.real))
attribute("imag")(lambda a: a.with_values(a.values.imag))
