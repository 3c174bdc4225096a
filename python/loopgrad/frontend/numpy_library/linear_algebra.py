"""Products of vectors and matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad.errors import CompileError
from loopgrad.frontend.trace import current
from loopgrad.frontend.values import asarray, element_for, implements, result_type, to_ir, wrap
from loopgrad.ops import contract


@implements(np.matmul)
def _matmul(x1: Any, x2: Any) -> Any:
    left, right = asarray(x1), asarray(x2)
    if not (left.ndim and right.ndim):
        raise CompileError("`@` does not apply to scalars", "use `*`")
    element = element_for(result_type(left, right))
    return wrap(contract.matmul(current().b, to_ir(left, element), to_ir(right, element)))
