"""Compiled functions as differentiable operations of PyTorch and JAX."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from loopgrad.api.core import check_callable
from loopgrad.support.sizes import Memory


def to_torch(fn: Callable[..., Any], *, memory: Memory = None) -> Callable[..., Any]:
    """`fn` as a function of PyTorch's tensors, which autograd and `torch.func` can differentiate.

    Tensors may be nested in tuples, lists and dicts, and other arguments pass as they are. The
    arguments are never changed. A derivative runs `fn` again, within `memory` as for `grad`.
    """
    from loopgrad.api.interop import operations, pytorch

    check_callable(fn)
    return pytorch.wrap(fn, operations.of(fn, memory))


def to_jax(fn: Callable[..., Any], *, memory: Memory = None) -> Callable[..., Any]:
    """`fn` as a function of JAX's arrays, which JAX can jit, map and differentiate.

    It is otherwise as `to_torch`. The shapes of its results must not depend on its arrays' content.
    """
    from loopgrad.api.interop import jax_primitive, operations

    check_callable(fn)
    return jax_primitive.wrap(fn, operations.of(fn, memory))
