"""An operation as a `torch.autograd.Function`, and as a custom operator for `torch.compile`."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.immutable_collections import immutable_dict, immutable_list

from loopgrad.api.interop.operations import Operation, Spec, fill, split
from loopgrad.dtypes import dtype_named
from loopgrad.importers.torch import tensors
from loopgrad.support import trees

_PLAIN_TYPES = {
    torch.SymInt: int,
    torch.SymFloat: float,
    torch.SymBool: bool,
    immutable_list: list,
    immutable_dict: dict,
}


@dataclass
class _Call:
    operation: Operation
    template: Any
    result: Any = None
    """The result's template, once the call has been made."""


_captured: dict[str, _Call] = {}
"""The calls in the graphs of `torch.compile`, whose operators take only tensors and literals."""


def _is_float(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def _device(given: Sequence[torch.Tensor]) -> Any:
    return next((x.device for x in given if not x.is_cpu), "cpu")


def _run(call: _Call, given: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    arrays = [
        x.numpy(force=True) if x.dtype != torch.bfloat16 else tensors.to_array(x) for x in given
    ]
    call.result, found = call.operation.run(call.template, arrays)
    return [tensors.from_array(x).to(_device(given)) for x in found]


def _run_captured(key: str, given: list[torch.Tensor]) -> list[torch.Tensor]:
    return _run(_captured[key], given)


def _infer_captured(key: str, given: list[torch.Tensor]) -> list[torch.Tensor]:
    call = _captured[key]
    names = (str(x.dtype).removeprefix("torch.") for x in given)
    specs = [
        Spec(tuple(map(int, x.shape)), dtype_named(name))
        for x, name in zip(given, names, strict=True)
    ]
    call.result, found = call.operation.infer(call.template, specs)
    return [
        torch.empty(x.shape, dtype=getattr(torch, x.dtype.name), device=_device(given))
        for x in found
    ]


_OPERATOR = torch.library.custom_op(
    "loopgrad::call", _run_captured, mutates_args=(), schema="(str key, Tensor[] given) -> Tensor[]"
)
_OPERATOR.register_fake(_infer_captured)


class _Function(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(call: _Call, *given: torch.Tensor) -> tuple[torch.Tensor, ...]:
        if not any(map(torch._subclasses.fake_tensor.is_fake, given)):
            return tuple(_run(call, given))
        _captured[key := uuid.uuid4().hex] = call
        return tuple(_OPERATOR(key, list(given)))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[torch.Tensor]) -> None:
        ctx.call, *given = inputs
        ctx.floats = [*map(_is_float, output)]
        ctx.mark_non_differentiable(*(x for x in output if not _is_float(x)))
        ctx.save_for_backward(*given)
        ctx.save_for_forward(*given)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        given = ctx.saved_tensors
        wrt = [k for k, is_needed in enumerate(ctx.needs_input_grad[1:]) if is_needed]
        # PyTorch's complex cotangents are the conjugates of ours.
        seeds = [x.conj() for x, is_float in zip(cotangents, ctx.floats, strict=True) if is_float]
        call = _Call(ctx.call.operation.vjp(wrt, len(given)), ctx.call.template)
        found = (x.conj().resolve_conj() for x in _Function.apply(call, *given, *seeds))
        return None, *map(dict(zip(wrt, found, strict=True)).get, range(len(given)))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        given = ctx.saved_tensors
        wrt = [k for k, x in enumerate(given) if _is_float(x) and tangents[k] is not None]
        call = _Call(ctx.call.operation.jvp(wrt), ctx.call.template)
        found = iter(_Function.apply(call, *given, *(tangents[k] for k in wrt)))
        return tuple(next(found) if is_float else None for is_float in ctx.floats)

    @staticmethod
    def vmap(_: Any, axes: Sequence[int | None], call: _Call, *given: torch.Tensor) -> Any:
        batched = _Call(call.operation.batched(axes[1:]), call.template)
        found = _Function.apply(batched, *given)
        call.result = batched.result
        return found, (0,) * len(found)


def _plain(leaf: Any) -> Any:
    """Undo what a graph makes of an argument. Reading a symbol makes the graph depend on it."""
    if (kind := _PLAIN_TYPES.get(type(leaf))) is None:
        return leaf
    return trees.map_leaves(_plain, kind(leaf))


def wrap(operation: Operation) -> Callable[..., Any]:
    def apply(*args: Any, **kwargs: Any) -> Any:
        template, given = split(trees.map_leaves(_plain, (args, kwargs)), torch.is_tensor)
        call = _Call(operation, template)
        found = _Function.apply(call, *given)
        return fill(call.result, found)

    made: Callable[..., Any] = torch._dynamo.nonstrict_trace(apply)
    return made
