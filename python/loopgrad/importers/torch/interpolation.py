"""Interpolation that reads the pixels that PyTorch's CPU kernels read.

PyTorch's own decompositions always step by the given scale. Its kernels ignore the scale in some
cases, and round coordinates in two ways. Extents here may be symbols.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._decomp import get_decompositions
from torch._decomp.decompositions import upsample_compute_output_size
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.symbolic_shapes import guard_or_false

aten = torch.ops.aten

_Rule = Callable[..., Any]
_Scales = Sequence[float | None]

_SMALL_IMAGE = 128  # A result's height plus its width.
_FEW_CHANNELS = 3


def _coordinate_type(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def _step(old: int, new: int, scale: float | None) -> float:
    return 1 / scale if scale else old / new


def _takes_vector_kernel(shape: Sequence[int], size: Sequence[int], channels_last: bool) -> bool:
    """Which of its two kernels for nearest neighbours PyTorch chooses."""
    if len(size) > 1 and channels_last and guard_or_false(shape[1] > _FEW_CHANNELS):
        return True
    return len(size) == 2 and guard_or_false(sum(size) <= _SMALL_IMAGE)


def nearest_places(
    shape: Sequence[int],
    size: Sequence[int],
    scales: _Scales,
    dtype: torch.dtype,
    *,
    channels_last: bool,
    is_exact: bool = False,
) -> list[Tensor]:
    """For each axis of space, where each result is read."""
    # Asking makes Dynamo compile again when the answer changes, so ask only if it can matter.
    can_differ = is_exact or dtype == torch.float64 or any(x and x % 1 for x in scales)
    is_vector = can_differ and _takes_vector_kernel(shape, size, channels_last)
    found = []
    for old, new, scale in zip(shape[2:], size, scales, strict=True):
        if is_vector and not is_exact and any(guard_or_false(new == k * old) for k in (1, 2)):
            scale = None
        counted = torch.arange(
            new, dtype=torch.float32 if is_vector else _coordinate_type(dtype), device="cpu"
        )
        place = (counted + 0.5 if is_exact else counted) * _step(old, new, scale)
        if is_exact and not is_vector:
            place = (place - 0.5).clamp(min=0) + 0.5
        found.append(place.float().long().clamp(max=old - 1))
    return found


def linear_taps(
    old: int, new: int, scale: float | None, corners: bool, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """Along one axis: each result's two neighbours, and the weight of the second."""
    whole = torch.arange(new, device="cpu")
    counted = whole.to(_coordinate_type(dtype))
    if guard_or_false(new == old):
        return whole, whole, torch.zeros_like(counted)
    if corners:
        place = counted * ((old - 1) / torch.sym_max(new - 1, 1))
    else:
        place = ((counted + 0.5) * _step(old, new, scale) - 0.5).clamp(min=0)
    low = place.float().long().clamp(max=old - 1)
    return low, (low + 1).clamp(max=old - 1), (place - low).clamp(0, 1)


def _nearest(x: Tensor, size: Sequence[int], scales: _Scales, *, is_exact: bool) -> Tensor:
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.dim())
    channels_last = layout is not None and x.is_contiguous(memory_format=layout)
    places = nearest_places(
        x.shape, size, scales, x.dtype, channels_last=channels_last, is_exact=is_exact
    )
    # The gradient of a 16-bit tensor is summed in float32.
    wide = x.to(_coordinate_type(x.dtype)) if x.requires_grad else x
    return wide[
        ..., *(p[..., *[None] * k] for p, k in zip(places, range(len(size))[::-1], strict=True))
    ]


def _linear(x: Tensor, size: Sequence[int], corners: bool, scales: _Scales) -> Tensor:
    found = x.to(_coordinate_type(x.dtype))
    for axis in reversed(range(2, x.dim())):
        low, high, share = linear_taps(
            x.shape[axis], size[axis - 2], scales[axis - 2], corners, x.dtype
        )
        share = share[..., *[None] * (x.dim() - 1 - axis)]
        first, second = (found[*[slice(None)] * axis, place] for place in (low, high))
        found = first * (1 - share) + second * share
    return found


def _rule(op: Any, function: _Rule | None) -> _Rule:
    """The decomposition of a default overload. Without a `function`, PyTorch's own is right."""
    (usual,) = get_decompositions([op]).values()
    names = [each.name for each in op._schema.arguments]
    blends = "align_corners" in names

    def rule(*args: Any, **kwargs: Any) -> Any:
        x, size, *rest = args + tuple(map(kwargs.get, names[len(args) :]))
        if blends and not x.is_floating_point():
            return NotImplemented  # Its kernel for bytes rounds in fixed point, so it falls back.
        if function is None or not x.is_cpu:
            return usual(*args, **kwargs)
        found = function(x, size, *rest[:blends], rest[blends:])
        return found.to(x.dtype).contiguous(memory_format=suggest_memory_format(x))

    return rule


def _or_whole(op: Any, rule: _Rule, *args: Any, **kwargs: Any) -> Any:
    """What a rule gives, or the operator itself where the rule declines."""
    if (found := rule(*args, **kwargs)) is not NotImplemented:
        return found
    with torch._C._AutoDispatchBelowAutograd():
        return op(*args, **kwargs)


def _with_lists(default: _Rule, input: Tensor, output_size: Any, *rest: Any) -> Any:
    """The overload `vec`, which has a list of scales or a size."""
    *options, scales = rest
    size = upsample_compute_output_size(input.shape, output_size, scales)
    return default(input, size, *options, *(scales or [None] * len(size)))


@functools.cache
def rules() -> dict[Any, _Rule]:
    functions: dict[str, _Rule | None] = {"upsample_bicubic2d": None}
    for rank, linear in enumerate(("linear", "bilinear", "trilinear"), 1):
        functions |= {
            f"upsample_nearest{rank}d": functools.partial(_nearest, is_exact=False),
            f"_upsample_nearest_exact{rank}d": functools.partial(_nearest, is_exact=True),
            f"upsample_{linear}{rank}d": _linear,
        }
    found: dict[Any, _Rule] = {}
    for name, function in functions.items():
        packet = getattr(aten, name)
        found[packet.default] = rule = _rule(packet.default, function)
        default = functools.partial(_or_whole, packet.default, rule)
        found[packet.vec] = functools.partial(_with_lists, default)
    return found


@contextlib.contextmanager
def as_in_eager_mode() -> Iterator[None]:
    """While AOTAutograd traces, use these rules where it would not ask a table for one."""
    saved = {op: op.py_kernels for op in rules()}
    try:
        for op, rule in rules().items():
            composite = [DispatchKey.CompositeImplicitAutograd] if op._can_decompose() else []
            kernel = functools.partial(_or_whole, op, rule)
            op.py_kernels = saved[op] | dict.fromkeys([DispatchKey.Autograd, *composite], kernel)
            op._dispatch_cache.clear()
        yield
    finally:
        for op, kernels in saved.items():
            op.py_kernels = kernels
            op._dispatch_cache.clear()
