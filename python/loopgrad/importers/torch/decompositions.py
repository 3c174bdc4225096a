"""The way from PyTorch's other operators to those that have a lowering."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.nn import functional

from loopgrad.importers.torch import interpolation
from loopgrad.importers.torch.aten import LOWERINGS

aten = torch.ops.aten

_BEYOND_CORE = """
    addmv native_batch_norm _batch_norm_no_update _batch_norm_with_update_functional
    batch_norm_backward permute_copy
    view_copy narrow_copy unbind_copy new_empty_strided dist tril_indices
    triu_indices upsample_nearest2d_backward
"""
"""PyTorch has rules for these, which its table for Core ATen leaves out."""


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    needs_weights: bool = True,
    averages: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The fused form that `nn.MultiheadAttention` takes in inference."""
    parts = zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    q, k, v = (
        functional.linear(*each).unflatten(-1, (heads, -1)).transpose(1, 2) for each in parts
    )
    scores = q @ k.mT / math.sqrt(width // heads)
    if mask is not None:
        is_for_keys = mask.dim() == 2 and mask_type == 1
        scores = scores.masked_fill((mask[:, None, None] if is_for_keys else mask) != 0, -math.inf)
    shares = scores.softmax(-1)
    found = functional.linear((shares @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return found, (shares.mean(1) if averages else shares) if needs_weights else query.new_empty(0)


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    """The fused form that `nn.TransformerEncoderLayer` takes in inference."""
    projections, (uses_gelu, norms_first, epsilon) = rest[:4], rest[4:7]
    norms, linears, (mask, mask_type, *_) = rest[7:11], rest[11:15], (*rest[15:], None, None)

    def attend(y: Tensor) -> Tensor:
        return _attention(y, y, y, width, heads, *projections, mask, False, False, mask_type)[0]  # type: ignore[call-arg]

    def feed(y: Tensor) -> Tensor:
        hidden = functional.linear(y, *linears[:2])
        return functional.linear(
            functional.gelu(hidden) if uses_gelu else hidden.relu(), *linears[2:]
        )

    for block, (weight, bias) in ((attend, norms[:2]), (feed, norms[2:])):
        norm = functools.partial(
            functional.layer_norm, normalized_shape=[width], weight=weight, bias=bias, eps=epsilon
        )
        x = x + block(norm(x)) if norms_first else norm(x + block(x))
    return x


def _draws(op: Any) -> bool:
    """A rule would draw other numbers from the same seed."""
    return str(op._opname).startswith(("bernoulli", "rand", "normal", "uniform"))


@functools.cache
def table() -> dict[Any, Callable[..., Any]]:
    further = get_decompositions([getattr(aten, name) for name in _BEYOND_CORE.split()])
    own = {
        aten._native_multi_head_attention.default: _attention,
        aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    }
    rules = {**further, **core_aten_decompositions(), **interpolation.rules(), **own}
    return {op: rule for op, rule in rules.items() if str(op) not in LOWERINGS and not _draws(op)}
