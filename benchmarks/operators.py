"""The float32 programs that the tuner is trained and measured on, each at any size."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from loopgrad import nn


class Case(NamedTuple):
    name: str
    function: Callable[..., Any]
    shapes: tuple[tuple[int, ...], ...]
    in_torch: Callable[..., Any] | None = None
    """The same function in PyTorch. It takes the module `torch`, and then the arguments."""
    dtype: type = np.float32

    def arguments(self) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        return [rng.standard_normal(shape).astype(self.dtype) for shape in self.shapes]


def _times(*sizes: int) -> str:
    return " x ".join(map(str, sizes))


def product(a, b):
    return a @ b


def matmul(*sizes: int) -> Case:
    *batch, m, k, n = sizes
    name = f"{'batched ' * bool(batch)}matmul {_times(*sizes)}"
    return Case(name, product, ((*batch, m, k), (*batch, k, n)), lambda _, a, b: a @ b)


def dense(m: int, k: int, n: int) -> Case:
    return Case(
        f"matmul, bias and GELU {_times(m, k, n)}",
        lambda x, w, b: nn.gelu(x @ w + b),
        ((m, k), (k, n), (n,)),
        lambda torch, x, w, b: torch.nn.functional.gelu(torch.addmm(b, x, w)),
    )


def convolution(
    images: int,
    channels: int,
    side: int,
    filters: int,
    window: int,
    stride: int = 1,
    groups: int = 1,
) -> Case:
    kind, margin = "depthwise " * (groups > 1), window // 2
    return Case(
        f"{kind}{window}x{window} convolution {_times(images, channels, side, side)} to {filters}",
        lambda x, w: nn.conv2d(x, w, None, stride, margin, 1, groups),
        ((images, channels, side, side), (filters, channels // groups, window, window)),
        lambda torch, x, w: torch.conv2d(x, w, None, stride, margin, 1, groups),
    )


def softmax(*shape: int) -> Case:
    return Case(
        f"softmax {_times(*shape)}", lambda x: nn.softmax(x), (shape,), lambda _, x: x.softmax(-1)
    )


def layer_norm(rows: int, width: int) -> Case:
    return Case(
        f"layer norm {_times(rows, width)}",
        lambda x, w, b: nn.layer_norm(x, w, b),
        ((rows, width), (width,), (width,)),
        lambda torch, x, w, b: torch.layer_norm(x, (width,), w, b),
    )


def five_points(u):
    return 0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def stencil(*shape: int) -> Case:
    return Case(f"stencil {_times(*shape)}", five_points, (shape,), lambda _, u: five_points(u))


BENCHMARK = (
    matmul(1024, 1024, 1024),
    matmul(384, 768, 768),
    matmul(1024, 1024, 16),
    matmul(251, 383, 509),
    matmul(12, 128, 64, 128),
    convolution(1, 64, 56, 64, 3),
    convolution(1, 256, 56, 64, 1),
    convolution(1, 128, 56, 128, 3, groups=128),
    softmax(1536, 512),
    layer_norm(1024, 768),
    dense(128, 768, 3072),
    stencil(1024, 1024),
)
"""The held-out programs: no cost model is trained on these shapes."""
