"""PyTorch, as the runner sees it."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from loopgrad.frontend.library.layers.values import cast, wide_type, widened
from loopgrad.frontend.tracer.values import asarray
from loopgrad.importers import tracing
from loopgrad.importers.framework import Framework, Unsupported
from loopgrad.importers.graph import Graph, Node, Ref, substitute
from loopgrad.importers.torch import capture, recurrent, tensors, weights
from loopgrad.importers.torch.aten import LOWERINGS
from loopgrad.importers.torch.aten.registry import Context
from loopgrad.runtime.device import arrays
from loopgrad.targets.interface import Target

_MAX_LITERAL = 256


def _tensor_objection(example: Any) -> str | None:
    if not isinstance(example, torch.Tensor):
        return "complex numbers are not supported" if isinstance(example, complex) else None
    if example.dtype not in tensors.DTYPES:
        return f"the type {example.dtype} is not supported"
    if example.layout != torch.strided or example.is_nested or example.is_meta:
        return "only dense tensors with data are supported"
    return None


def _shape_of(ref: Ref) -> tuple[int | str, ...]:
    return ref.extents or tuple(map(int, ref.meta.shape))


def _fits(shape: Sequence[Any], wanted: Sequence[int | str]) -> bool:
    """An extent that varies on either side fits any."""
    return len(shape) == len(wanted) and all(
        n == m
        for n, m in zip(shape, wanted, strict=True)
        if isinstance(n, int) and isinstance(m, int)
    )


def _as_promised(found: Any, ref: Ref) -> Any:
    """A lowering's result, in the type that PyTorch gives it. Its shape is checked."""
    example = ref.meta
    if not isinstance(example, torch.Tensor):
        return None if example is None else found
    found = asarray(cast(found, tensors.DTYPES[example.dtype]))
    if not _fits(found.extents, wanted := _shape_of(ref)):
        raise Unsupported(f"its result would have the shape {found.shape}, not {wanted}")
    return found


def _widened(value: Any) -> Any:
    return [*map(_widened, value)] if isinstance(value, list) else widened(value)


def _draw_mask(shape: Any, p: float, like: Ref) -> torch.Tensor:
    """As PyTorch's own dropout draws it."""
    sizes = shape.shape if isinstance(shape, torch.Tensor) else shape
    order = like.order or tuple(range(len(sizes)))
    mask = torch.empty_permuted(sizes, order, dtype=torch.bool, device=like.meta.device)
    return mask.bernoulli_(1 - p)


def _apply_mask(x: torch.Tensor, p: float, mask: torch.Tensor) -> torch.Tensor:
    return x * mask * (0.0 if p == 1 else 1 / (1 - p))


class Torch(Framework):
    name = "PyTorch"

    def __init__(self) -> None:
        self._views: weakref.WeakKeyDictionary[Ref, tuple[object, Any]]
        self._views = weakref.WeakKeyDictionary()
        """Of the weight that each input last was. Making one takes longer than checking it."""

    def objection(self, node: Node) -> str | None:
        if node.operator not in LOWERINGS:
            return "loopgrad does not have this operator"
        examples = [*(ref.meta for ref in (*node.inputs, *node.outputs)), *node.args]
        return next(filter(None, map(_tensor_objection, examples)), None)

    def _traced(self, value: Any) -> Any:
        return tracing.body(self, value) if isinstance(value, Graph) else value

    def lower(self, node: Node, args: list[Any]) -> list[Any]:
        lowering, first = LOWERINGS[node.operator], next(iter(node.outputs), Ref("")).meta
        args = [*map(self._traced, _widened(args) if lowering.widens else args)]
        if lowering.takes_context:
            dtype = tensors.DTYPES[first.dtype] if isinstance(first, torch.Tensor) else None
            examples = substitute(node.args, lambda ref: ref.meta)
            args.insert(0, Context(dtype and wide_type(dtype), examples, node))
        found = [*capture.leaves(lowering.function(*args))]
        if len(found) < len(node.outputs):
            raise Unsupported("it would have too few results")
        return [*map(_as_promised, found, node.outputs)]

    def run(self, node: Node, args: list[Any]) -> list[Any]:
        if node.operator == capture.DRAW_MASK:
            return [_draw_mask(*args, node.outputs[0])]  # type: ignore[call-arg]
        if node.operator == capture.APPLY_MASK and len(node.outputs) == 1:
            return [_apply_mask(*args)]
        function = recurrent.NATIVE.get(node.operator, node.source.target)
        return [*capture.leaves(self._call(function, node, args))][: len(node.outputs)]

    def _call(self, function: Callable[..., Any], node: Node, args: list[Any]) -> Any:
        args = [each.source if isinstance(each, Graph) else each for each in args]
        names = capture.keywords_of(node.source) if node.source else []
        count = len(args) - len(names)
        return function(*args[:count], **dict(zip(names, args[count:], strict=True)))

    def call(self, function: Callable[..., Any], node: Node, args: list[Any]) -> list[Any]:
        found = [*capture.leaves(self._call(function, node, args))]
        if len(found) != len(node.outputs):
            raise TypeError(
                f"the replacement for {node.operator} must give {len(node.outputs)} results, "
                f"not {len(found)}"
            )
        return [*map(functools.partial(_checked, node), found, node.outputs)]

    def to_array(self, value: Any, ref: Ref, hardware: Target, freezes: bool) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        is_weight = isinstance(value, torch.nn.Parameter) and value.is_cpu
        value = value.permute(ref.order) if ref.order else value
        if not (is_weight and value.is_contiguous() and value.numel()):
            is_there = value.is_cuda and hardware.has_device and hardware.open_device().dlpack
            return (
                arrays.adopt(value.detach().contiguous()) if is_there else tensors.to_array(value)
            )
        # Only a product's weights are packed, but a device keeps them all.
        if freezes and value.dim() > (0 if hardware.has_device else 1):
            if (found := weights.frozen(value)) is not None:
                return found
        place = value.const_data_ptr(), value.shape
        if (last := self._views.get(ref)) is None or last[0] != place:
            last = self._views[ref] = place, tensors.borrow(value)
        return last[1]

    def from_array(self, array: Any, ref: Ref) -> Any:
        if not isinstance(ref.meta, torch.Tensor):
            return None if ref.meta is None else np.asarray(array).item()
        device = ref.meta.device
        is_there = device.type == "cuda" and isinstance(array, arrays.DeviceArray)
        found = torch.from_dlpack(array) if is_there else tensors.from_array(array)
        found = found.permute(np.argsort(ref.order).tolist()) if ref.order else found
        return found if device.type == "cpu" else found.to(device)

    def is_literal(self, value: Any) -> bool:
        return bool(value.numel() <= _MAX_LITERAL)

    def literal(self, value: Any) -> Any:
        return asarray(tensors.to_array(value))


def _checked(node: Node, value: Any, ref: Ref) -> Any:
    """A replacement's result, laid out as the operator's own would be."""
    example = ref.meta
    if not isinstance(example, torch.Tensor):
        return value
    if not isinstance(value, torch.Tensor):
        value = tensors.from_array(np.array(value))
    wanted = _shape_of(ref)
    if value.dtype != example.dtype or not _fits(value.shape, wanted):
        raise TypeError(
            f"the replacement for {node.operator} must give {example.dtype}{list(wanted)}, "
            f"not {value.dtype}{list(value.shape)}"
        )
    order = ref.order or range(value.dim())
    return value.permute(*order or [()]).contiguous().permute(np.argsort(order).tolist())


TORCH = Torch()
