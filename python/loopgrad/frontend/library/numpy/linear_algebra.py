"""Products and norms of vectors and matrices."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from loopgrad.dtypes import BF16
from loopgrad.errors import CompileError
from loopgrad.frontend.library.arguments import axes_of, inexact, is_sequence, one_of, promoted
from loopgrad.frontend.library.numpy.reductions import root
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Array, asarray, element_type, wrap
from loopgrad.frontend.tracer.views import Move
from loopgrad.ops import contract, elementwise, layout


@provides(np.matmul, np.linalg.matmul, c_order=True)
def _matmul(x1: Any, x2: Any, *, dtype: Any = None) -> Any:
    left, right = asarray(x1), asarray(x2)
    if not (left.ndim and right.ndim):
        raise CompileError("`@` does not apply to scalars", "use `*`")
    if dtype is None and BF16 in (left.element, right.element):  # NumPy has no such loop.
        dtype = np.matmul.resolve_dtypes((left.dtype, right.dtype, None))[-1]
    values, element = promoted(left, right, dtype=dtype)
    made = wrap(contract.matmul(current().b, *values), element)
    if max(left.ndim, right.ndim) > 2:  # The batch axes are laid out as the operands' are.
        made.storage.row_major = left.row_major and right.row_major
    return made


def _summed_over(left: Any, right: Any, first: Sequence[int], second: Sequence[int]) -> Any:
    """The products of all pairs of elements, summed along pairs of axes."""
    b = current().b
    shown = " and ".join(elementwise.show_shape(x.extents) for x in (left, right))
    for i, j in zip(first, second, strict=True):
        elementwise.agree(b, [left.extents[i], right.extents[j]], f"shapes {shown} are not aligned")
    paired = dict(zip(second, first, strict=True))
    labels = list(range(left.ndim)), [paired.get(k, left.ndim + k) for k in range(right.ndim)]
    output = [label for label in itertools.chain(*labels) if label not in first]
    values, element = promoted(left, right)
    return wrap(contract.contract(b, list(zip(values, labels, strict=True)), output), element)


@provides(np.dot, method="dot", out=True, c_order=True)
def _dot(a: Any, b: Any) -> Any:
    a, b = asarray(a), asarray(b)
    return _summed_over(a, b, [a.ndim - 1], [max(b.ndim - 2, 0)]) if a.ndim and b.ndim else a * b


@provides(np.inner)
def _inner(a: Any, b: Any) -> Any:
    a, b = asarray(a), asarray(b)
    return _summed_over(a, b, [a.ndim - 1], [b.ndim - 1]) if a.ndim and b.ndim else a * b


@provides(np.vdot)
def _vdot(a: Any, b: Any) -> Any:
    return _dot(asarray(a).flatten(), asarray(b).flatten())


@provides(np.outer, out=True, c_order=True)
def _outer(a: Any, b: Any) -> Any:
    return _summed_over(asarray(a).flatten(), asarray(b).flatten(), [], [])


@provides(np.tensordot, c_order=True)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = asarray(a), asarray(b)
    first, second = axes if is_sequence(axes) else (range(-int(axes), 0), range(int(axes)))
    return asarray(_summed_over(a, b, axes_of(first, a.ndim), axes_of(second, b.ndim)))


@provides(np.vecdot, np.linalg.vecdot)
def _vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    left, right = (np.moveaxis(asarray(x), axis, -1) for x in (x1, x2))
    return _matmul(left[..., None, :], right[..., None])[..., 0, 0][()]


if hasattr(np, "matvec"):  # Since NumPy 2.2.
    provides(np.matvec)(lambda x1, x2: _matmul(x1, asarray(x2)[..., None])[..., 0])
    provides(np.vecmat)(lambda x1, x2: _matmul(asarray(x1)[..., None, :], x2)[..., 0, :])


@provides(np.linalg.multi_dot)
def _multi_dot(arrays: Any) -> Any:
    return functools.reduce(_dot, arrays)


@provides(np.kron)
def _kron(a: Any, b: Any) -> Any:
    a, b = asarray(a), asarray(b)
    rank = max(a.ndim, b.ndim)
    a, b = (x[(*[None] * (rank - x.ndim), ...)] for x in (a, b))
    pairs = a[(slice(None), None) * rank] * b[(None, slice(None)) * rank]
    extents = list(map(current().b.index.mul, a.extents, b.extents))
    return wrap(layout.reshape(current().b, asarray(pairs).read(), extents), element_type(pairs))


@provides(np.trace, method="trace")
def _trace(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return np.diagonal(asarray(a), offset, axis1, axis2).sum(-1, dtype)


@provides(np.cross, np.linalg.cross)
def _cross(a: Any, b: Any, *, axis: int = -1) -> Any:
    def components(x: Any) -> list[Any]:
        x = np.moveaxis(asarray(x), axis, -1)
        if len(x.T) not in (2, 3):
            raise ValueError("a cross product takes vectors of length 2 or 3")
        return [x[..., k] for k in range(len(x.T))]

    u, v = components(a), components(b)
    if len(u) == len(v) == 2:
        return asarray(u[0] * v[1] - u[1] * v[0])
    if len(u) != len(v):
        raise CompileError("the vectors have different lengths", "give both three components")
    parts = [u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return np.moveaxis(FUNCTIONS[np.stack](parts, -1), -1, axis)


# einsum.

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def _labels(term: str, rank: int | None, spare: int = 0) -> list[Hashable]:
    """A label for each axis. Those under an ellipsis are negative numbers, from the right."""
    found = _TERM.fullmatch(term)
    if found is None:
        raise ValueError(f"einsum: the subscripts '{term}' are malformed")
    before, ellipsis, after = found.groups()
    spare = spare if rank is None else rank - len(before + after)
    if spare < 0 or (spare and not ellipsis):
        raise ValueError(f"einsum: the subscripts '{term}' do not match the number of axes")
    return [*before, *range(-spare, 0), *after]


def parse_subscripts(
    subscripts: str, ranks: list[int]
) -> tuple[list[list[Hashable]], list[Hashable]]:
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(ranks):
        raise ValueError(f"einsum: there are {len(terms)} terms for {len(ranks)} operands")
    inputs = [_labels(term, rank) for term, rank in zip(terms, ranks, strict=True)]
    if not arrow:
        wanted = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    used = set(itertools.chain(*inputs))
    output = _labels(wanted, None, sum(isinstance(label, int) for label in used))
    if len(set(output)) < len(output) or not used.issuperset(output):
        raise ValueError("einsum: each output subscript must occur once, and in an operand")
    return inputs, output


@provides(np.einsum, out=True)
def _einsum(subscripts: Any, *operands: Any, dtype: Any = None, optimize: Any = False) -> Any:
    if not isinstance(subscripts, str):
        raise CompileError("einsum needs its subscripts as a string", "write them as 'ij,jk->ik'")
    b, arrays = current().b, list(map(asarray, operands))
    inputs, output = parse_subscripts(subscripts, [a.ndim for a in arrays])
    for a, labels in zip(arrays, inputs, strict=True):
        for label, size in zip(labels, a.extents, strict=True):
            pair = [a.extents[labels.index(label)], size]
            elementwise.agree(b, pair, f"einsum: the axes named '{label}' differ in length")
    is_view = len(arrays) == 1 and bool(output) and set(inputs[0]) == set(output)
    if is_view and len(output) == arrays[0].ndim:
        return arrays[0].transpose([inputs[0].index(label) for label in output])
    values, element = promoted(*arrays, dtype=dtype)
    value = contract.einsum(b, list(zip(values, inputs, strict=True)), output)
    made = arrays[0].detached(value, element) if is_view else wrap(value, element)
    if isinstance(made, Array):
        made.storage.row_major = False
    if is_view:
        numbers = {label: k for k, label in enumerate(dict.fromkeys(inputs[0]))}
        axes = tuple(tuple(numbers[label] for label in side) for side in (inputs[0], output))
        made.storage.made_from = arrays[0], (Move("einsum", axes),)
    return made


# Norms.


def _vector_norm(x: Any, ord: Any, axis: Any, keepdims: bool) -> Any:
    if ord is None or ord == 2:
        squares = x.real * x.real + x.imag * x.imag if x.element.is_complex else x * x
        return root(np.sum(squares, axis, keepdims=keepdims))
    if ord == math.inf:
        return np.max(abs(x), axis, keepdims=keepdims, initial=0)
    if ord == -math.inf:
        return np.min(abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return np.sum(x != 0, axis, x.real.dtype, keepdims=keepdims)
    if ord == 1:
        return np.sum(abs(x), axis, keepdims=keepdims)
    return root(np.sum(abs(x) ** float(ord), axis, keepdims=keepdims), float(ord))


@provides(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = inexact(x)
    axes = axes_of(axis, x.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return _vector_norm(x, ord, axes, keepdims)
    if len(axes) != 2:
        raise ValueError("a norm is taken over one or two axes")
    one_of("ord", ord, None, "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)
    if ord in ("nuc", 2, -2):
        values = np.linalg.svdvals(np.moveaxis(x, axes, (-2, -1)))
        if ord == "nuc":
            found = values.sum(-1)
        else:
            found = values.max(-1, initial=0) if ord > 0 else values.min(-1)
        return np.expand_dims(found, axes) if keepdims else found
    if ord in (None, "fro"):
        return _vector_norm(x, 2, axes, keepdims)
    sums = np.sum(abs(x), axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
    return sums.max(axes, keepdims=keepdims) if ord > 0 else sums.min(axes, keepdims=keepdims)
