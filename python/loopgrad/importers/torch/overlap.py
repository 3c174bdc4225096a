"""Finding the inputs of a graph that share memory with one that it writes.

A functional graph reads all its inputs first and writes them last. That differs from eager mode
if a written input overlaps another, and Dynamo's guards do not look for that.
"""

from __future__ import annotations

import warnings
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch

from loopgrad.errors import CompileError, FallbackWarning
from loopgrad.importers.torch import tensors

FALLBACK = "it writes an input that overlaps another", "pass a clone of the one that is only read"
"""The reason and the remedy."""

_MAX_WORK = 100_000  # Deciding whether strided tensors interleave can take exponential time.


def is_dense(value: Any) -> bool:
    """Whether it is a tensor whose elements are in its own storage, at its strides."""
    return (
        isinstance(value, torch.Tensor)
        and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and value.layout == torch.strided
        and not (value.is_nested or value.is_meta)
    )


def _bounds(tensor: torch.Tensor) -> tuple[int, int]:
    start = tensor.const_data_ptr()
    if tensor.is_contiguous():
        return start, start + tensor.nbytes
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return start, start + (last + 1) * tensor.element_size()


def _share_elements(one: torch.Tensor, other: torch.Tensor) -> bool:
    arrays = tensors.addresses(one), tensors.addresses(other)
    try:
        return np.shares_memory(*arrays, max_work=_MAX_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def pairs(inputs: Sequence[Any], written: Collection[int]) -> list[tuple[int, int]]:
    """The positions of the inputs that overlap, and of which at least one is written."""
    spans = sorted((*_bounds(x), k) for k, x in enumerate(inputs) if is_dense(x) and x.numel())
    found = []
    reaching: list[tuple[int, int]] = []
    for start, end, k in spans:
        reaching = [each for each in reaching if each[0] > start]
        for _, j in reaching:
            if (j in written or k in written) and _share_elements(inputs[j], inputs[k]):
                found.append((j, k))
        reaching.append((end, k))
    return found


def report_fallback(is_allowed: bool, reason: str, remedy: str) -> None:
    """For a call that only PyTorch can run, because of where its inputs lie in memory."""
    if not is_allowed:
        raise CompileError(
            f"the graph cannot be compiled for this call: {reason}", f"{remedy}, or allow fallback"
        )
    warnings.warn(f"the whole graph runs in PyTorch: {reason}", FallbackWarning, stacklevel=2)
