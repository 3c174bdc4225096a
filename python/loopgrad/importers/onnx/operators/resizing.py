"""Resize."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loopgrad.frontend.library.layers import sampling
from loopgrad.importers.framework import Unsupported
from loopgrad.importers.onnx.operators.registry import Context, constants, lowers

_Places = NDArray[np.float64]

_ROUNDINGS: dict[str, Callable[[_Places], _Places]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _places(mode: str, old: int, new: int, scale: float, crop: tuple[float, float]) -> _Places:
    """Where in the input each result lies."""
    counted, exact = np.arange(new, dtype=float), old * scale
    centred = (counted + 0.5) / scale - 0.5
    match mode:
        case "half_pixel":
            return centred
        case "half_pixel_symmetric":
            return centred + old / 2 * (1 - new / exact)
        case "pytorch_half_pixel":
            return centred if new > 1 else counted
        case "asymmetric":
            return counted / scale
        case "align_corners":
            return counted * (old - 1) / (new - 1) if new > 1 else counted
        case "tf_crop_and_resize":
            share = counted / (new - 1) if new > 1 else counted + 0.5
            return (crop[0] + share * (crop[1] - crop[0])) * (old - 1)
    raise Unsupported(f"the mode {mode!r} is not supported")


def _weights(
    places: _Places, old: int, stretch: float, a: float | None, excludes: bool
) -> tuple[NDArray[Any], _Places]:
    """For a cubic kernel, or without `a` a linear one, that is stretched against aliasing."""
    radius = 1 if a is None else 2
    reach = math.ceil(radius * stretch)
    taps = np.floor(places).astype(int)[:, None] + np.arange(1 - reach, reach + 1)
    distances = np.minimum(np.abs(taps - places[:, None]) / stretch, radius)
    weights = 1 - distances if a is None else sampling.cubic(distances, a)
    weights = weights * ((taps >= 0) & (taps < old)) if excludes else weights
    return np.clip(taps, 0, old - 1), weights / weights.sum(1, keepdims=True)


def _sizes(olds: Sequence[int], scales: Any, sizes: Any, policy: str) -> list[tuple[int, float]]:
    if not sizes:
        return [(int(n * np.float32(k)), k) for n, k in zip(olds, scales, strict=True)]
    ratios = [new / old for new, old in zip(sizes, olds, strict=True)]
    if policy == "stretch":
        return list(zip(sizes, ratios, strict=True))
    common = min(ratios) if policy == "not_larger" else max(ratios)
    return [(int(n * common + 0.5), common) for n in olds]


@lowers("Resize Upsample", widens=True)
def _resize(
    op: Context,
    x: Any,
    *given: Any,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Any:
    how = coordinate_transformation_mode
    if op.version < 11:
        given, how, nearest_mode = (None, *given), "asymmetric", "floor"
    roi, scales, sizes, *_ = *given, None, None
    if x.dtype.kind != "f" and mode != "nearest":
        raise Unsupported("it interpolates integers")
    chosen = [axis % x.ndim for axis in axes or range(x.ndim)]
    olds = [int(x.shape[axis]) for axis in chosen]
    targets = _sizes(olds, constants(scales), constants(sizes), keep_aspect_ratio_policy)
    if op.version < 11 and mode == "nearest" and any(scale < 1 for _, scale in targets):
        raise Unsupported("before opset 11, ONNX does not say which pixels shrinking keeps")
    crops = constants(roi) if how == "tf_crop_and_resize" else [0] * len(olds) + [1] * len(olds)
    inside: Any = np.True_
    for k, (axis, old, (new, scale)) in enumerate(zip(chosen, olds, targets, strict=True)):
        places = _places(how, old, new, scale, (crops[k], crops[k + len(olds)]))
        if np.array_equal(places, np.arange(old)):
            continue
        if mode == "nearest":
            x = sampling.resampled(
                x, axis, np.clip(_ROUNDINGS[nearest_mode](places), 0, old - 1).astype(int)
            )
        else:
            stretch = max(1, 1 / scale) if antialias else 1
            a = cubic_coeff_a if mode == "cubic" else None
            x = sampling.resampled(
                x, axis, *_weights(places, old, stretch, a, bool(exclude_outside))
            )
        if how == "tf_crop_and_resize":
            inside = (
                inside & ((places >= 0) & (places <= old - 1))[(..., *[None] * (x.ndim - 1 - axis))]
            )
    return x if inside.all() else np.where(inside, x, x.dtype.type(extrapolation_value))
