"""Checks that CUDA artifacts share memory with PyTorch correctly, on any of its streams."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import loopgrad as lg

_SIZE = 1 << 24


def _bump(x: Any) -> None:
    x += 100


def _bump_and_sum(x: Any, y: Any) -> Any:
    x += 100
    return y.sum()


def _slowly_doubled(x: Any) -> Any:
    """Its last kernel reads the argument, long after the first kernel was launched."""
    y = np.ones_like(x)
    for _ in range(40):
        y = np.sqrt(y[::-1])
    return x + x * y


def export(folder: Path, target: str) -> None:
    for program, count in ((_bump, 1), (_bump_and_sum, 2), (_slowly_doubled, 1)):
        args = [np.zeros(_SIZE, np.float32) for _ in range(count)]
        lg.jit(program, target=target).export(folder / f"{program.__name__}.lgx", *args)


def _unaligned_write(torch: Any, load: Callable[..., Any]) -> None:
    whole = torch.zeros(_SIZE + 2, device="cuda")
    load(_bump)(whole[1:-1])
    assert whole[[0, 1, -2, -1]].tolist() == [0, 100, 100, 0]


def _overlapping_arguments(torch: Any, load: Callable[..., Any]) -> None:
    whole = torch.zeros(_SIZE + 4, device="cuda")
    with np.testing.assert_raises_regex(ValueError, "shares memory"):
        load(_bump_and_sum)(whole[:-4], whole[4:])


def _write_on_another_stream(torch: Any, load: Callable[..., Any]) -> None:
    bump = load(_bump)
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(_SIZE, device="cuda")
        for count in range(1, 50):
            bump(x)
            assert x[-1].item() == 100 * count


def _temporary_on_another_stream(torch: Any, load: Callable[..., Any]) -> None:
    doubled = load(_slowly_doubled)
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(5):
            result = doubled(torch.ones(_SIZE, device="cuda"))
            torch.zeros(_SIZE, device="cuda")  # PyTorch reuses the argument's memory for this.
            assert (torch.from_dlpack(result) == 2).all()


def _result_read_on_another_stream(torch: Any, load: Callable[..., Any]) -> None:
    doubled = load(_slowly_doubled)
    ones, zeros = (doubled.to_device(np.full(_SIZE, x, np.float32)) for x in (1, 0))
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(5):
            result = torch.from_dlpack(doubled(ones))
            torch.cuda._sleep(50_000_000)
            total = result.mean()
            del result
            for _ in range(3):  # These may reuse the result's memory.
                doubled(zeros)
            assert total.item() == 2


CHECKS = {
    each.__name__.strip("_").replace("_", " "): each
    for each in (
        _unaligned_write,
        _overlapping_arguments,
        _write_on_another_stream,
        _temporary_on_another_stream,
        _result_read_on_another_stream,
    )
}


def verify(folder: Path, name: str) -> None:
    import torch

    CHECKS[name](torch, lambda program: lg.runtime.load(folder / f"{program.__name__}.lgx"))
