"""Matrix products and attention."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad.frontend.library.layers import attention
from loopgrad.frontend.library.layers.values import cast, each
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import element_type, new_array
from loopgrad.importers.framework import Unsupported
from loopgrad.importers.torch.aten.registry import Context, lowers
from loopgrad.importers.tracing import pullback
from loopgrad.ops import contract


@lowers("mm bmm", widens=True)
def _product(x: Any, y: Any) -> Any:
    return new_array(contract.matmul(current().b, to_ir(x), to_ir(y)), element_type(x))


@lowers("addmm", widens=True)
def _add_product(op: Context, bias: Any, x: Any, y: Any, beta: Any, alpha: Any) -> Any:
    found = _product(x, y) if alpha == 1 else _product(x, y) * cast(alpha, op.dtype)
    if beta == 0:  # Not even a NaN gets through.
        return found
    return each(np.add, found, bias if beta == 1 else bias * cast(beta, op.dtype))


def _refuse_dropout(p: float) -> None:
    if p:
        raise Unsupported("it has dropout")


@lowers("scaled_dot_product_attention")
def _attention(
    query: Any, key: Any, value: Any, mask: Any, p: float, is_causal: bool, scale: Any, _: bool
) -> Any:
    _refuse_dropout(p)
    return attention.attend(query, key, value, mask, is_causal, scale)[0]


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def _flash_attention(
    query: Any, key: Any, value: Any, p: float, is_causal: bool, mask: Any, scale: Any
) -> Any:
    _refuse_dropout(p)
    return attention.attend(query, key, value, mask, is_causal, scale)


@lowers("_scaled_dot_product_flash_attention_for_cpu_backward", widens=True)
def _flash_attention_backward(slope: Any, query: Any, key: Any, value: Any, *rest: Any) -> Any:
    return pullback(lambda *xs: _flash_attention(*xs, *rest[2:])[0], [query, key, value], slope)
