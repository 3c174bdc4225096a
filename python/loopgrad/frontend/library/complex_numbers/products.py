"""Products of complex vectors and matrices. Each is up to four real ones."""

from __future__ import annotations

import functools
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
from loopgrad.frontend.tracer.complex_values import is_complex, parts_of
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import asarray, element_for, wrap
from loopgrad.ops import contract

lift(bilinear(), "matmul dot inner outer tensordot matvec kron cross convolve")
lift(bilinear(conjugate=0), "vdot vecdot vecmat")
lift(bilinear(conjugate=1), "correlate")
replaces("linalg.multi_dot")(lambda arrays: functools.reduce(np.dot, map(asarray, arrays)))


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
