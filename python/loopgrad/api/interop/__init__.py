"""Compiled functions as differentiable operations of PyTorch and JAX."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from loopgrad.api.core import check_callable
from loopgrad.staging import Staged
from loopgrad.support.sizes import Memory

_Callable = Callable[..., Any]


class _Operator:
    """A function as a framework's operator. A pickle holds only what it is made from."""

    def __init__(self, framework: str, fn: _Callable, memory: Memory) -> None:
        from loopgrad.api.interop import operations

        wrap = importlib.import_module(f"{__name__}.{framework}").wrap
        self.apply: _Callable = wrap(operations.of(fn, memory))
        self._given = framework, fn, memory

    def __reduce__(self) -> tuple[Any, ...]:
        return _Operator, self._given


class _Wrapper(Staged):
    def __init__(self, framework: str, fn: _Callable, memory: Memory) -> None:
        check_callable(fn)
        self._wrap(fn)
        self._program, self._operator = fn, _Operator(framework, fn, memory)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._operator.apply(*args, **kwargs)


def to_torch(fn: Callable[..., Any], *, memory: Memory = None) -> Callable[..., Any]:
    """`fn` as a function of PyTorch's tensors, which autograd and `torch.func` can differentiate.

    Tensors may be nested in tuples, lists and dicts, and other arguments pass as they are. The
    arguments are never changed. A derivative runs `fn` again, within `memory` as for `grad`.
    """
    return _Wrapper("pytorch", fn, memory)


def to_jax(fn: Callable[..., Any], *, memory: Memory = None) -> Callable[..., Any]:
    """`fn` as a function of JAX's arrays, which JAX can jit, map and differentiate.

    It is otherwise as `to_torch`. The shapes of its results must not depend on its arrays' content.
    """
    return _Wrapper("jax_primitive", fn, memory)
