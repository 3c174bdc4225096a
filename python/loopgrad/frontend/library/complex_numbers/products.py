"""Products of complex vectors and matrices. Each is up to four real ones."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad.frontend.library.complex_numbers.lifting import (
    Call,
    bilinear,
    lift,
    product,
    replaces,
    rule,
)
from loopgrad.frontend.library.numpy.linear_algebra import parse_subscripts
from loopgrad.frontend.tracer.complex_values import from_parts, is_complex, parts_of
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import asarray, element_for, wrap
from loopgrad.ops import contract

_LARGE = 128 * 128
"""The elements of a matrix that takes longer to read than to multiply by."""

lift(bilinear(), "inner outer tensordot matvec kron cross convolve")
lift(bilinear(conjugate=0), "vdot vecdot vecmat")
lift(bilinear(conjugate=1), "correlate")
replaces("linalg.multi_dot")(lambda arrays: functools.reduce(np.dot, map(asarray, arrays)))


def _is_large_matrix(a: Any) -> bool:
    size = math.prod(n if isinstance(n, int) else _LARGE for n in a.extents)
    return bool(a.ndim == 2 and size >= _LARGE)


def _matmul(call: Call) -> Any:
    """Both parts of a vector pass a large matrix together, so that it is read only once."""
    call.require_complex_result()
    left, right = map(asarray, call.data.values())
    vector, matrix = (left, right) if left.ndim == 1 else (right, left.T)
    if not (vector.ndim == 1 and is_complex(vector) and _is_large_matrix(matrix)):
        return product(lambda *xs: call.run(xs), [left, right])
    call.run([left.real, right.real])  # This checks the shapes, and is then dead code.
    rows = np.stack([vector.real, vector.imag])
    (x, y), *rest = (call.run([rows, part]) for part in parts_of(matrix))
    return from_parts(x - rest[0][1], y + rest[0][0]) if rest else from_parts(x, y)


lift(rule(_matmul, 0, 1), "matmul dot")


def _einsum(call: Call) -> Any:
    """Two operands at a time, since each further complex one would double the real products."""
    arrays = [asarray(x) for x in call.data["operands"]]
    if len(arrays) == 1:
        return call.on_parts()
    call.require_complex_result()
    call.run([tuple(x.real for x in arrays)])  # This checks the subscripts, and is then dead code.
    inputs, output = parse_subscripts(call.arguments["subscripts"], [x.ndim for x in arrays])
    dtype = np.result_type(*(x.dtype for x in arrays)) if call.dtype is None else call.dtype
    b, element = current().b, element_for(dtype).part

    def contracted(operands: Sequence[tuple[Any, contract.Labels]], labels: contract.Labels) -> Any:
        def real(*parts: Any) -> Any:
            pairs = [(to_ir(x, element), own) for x, (_, own) in zip(parts, operands, strict=True)]
            return wrap(contract.contract(b, pairs, labels), element)

        values = [x for x, _ in operands]
        return product(real, values) if any(map(is_complex, values)) else real(*values)

    found = contract.in_pairs(
        list(zip(arrays, inputs, strict=True)), output, contracted, lambda x: asarray(x).extents
    )
    found = found if is_complex(found) else found.astype(dtype)
    for part in parts_of(found) if np.ndim(found) else ():
        part.storage.row_major = False
    return found


lift(rule(_einsum, "operands"), "einsum")
