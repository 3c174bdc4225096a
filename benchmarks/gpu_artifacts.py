"""Export GPU artifacts on any machine, and check and time them beside PyTorch on one with a GPU.

`export` needs the compiler. It also copies loopgrad's Python files and this script into the folder.
So `time` needs only that folder, NumPy, cuda-bindings and PyTorch. Its exit status is 1 if a
result is wrong or a speed is below 0.8 of PyTorch's.
"""

from __future__ import annotations

import argparse
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import loopgrad as lg
from loopgrad import nn

_TARGET, _ROUNDS, _TURN_SECONDS = 0.8, 9, 0.1


def lstm(w: Any, xs: Any) -> Any:
    h, c = (np.zeros((xs.shape[1], w.shape[1] // 4), w.dtype) for _ in range(2))
    for x in xs:
        i, f, g, o = np.split(np.concatenate([x, h], axis=1) @ w, 4, axis=1)
        c = nn.sigmoid(f) * c + nn.sigmoid(i) * np.tanh(g)
        h = nn.sigmoid(o) * np.tanh(c)
    return np.sum(h * h)


def _torch_lstm_gradient(w: Any, xs: Any) -> Any:
    import torch

    w = w.detach().requires_grad_()
    h = c = w.new_zeros(xs.shape[1], w.shape[1] // 4)
    for x in xs:
        i, f, g, o = (torch.cat([x, h], 1) @ w).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
    return torch.autograd.grad((h * h).sum(), w)[0]


def _cases(side: int) -> dict[str, tuple[Any, Callable[..., Any], list[Any]]]:
    """Each has our program, PyTorch's, and their arguments."""
    rng, width = np.random.default_rng(0), side // 16

    def draw(*shape: int, scale: float = 1) -> Any:
        return rng.standard_normal(shape, np.float32) * np.float32(scale)

    square = [draw(side, side, scale=0.1) for _ in range(2)]
    steps = [draw(2 * width, 4 * width, scale=width**-0.5), draw(100, 32, width)]
    return {
        "matmul-f32": (np.matmul, lambda a, b: a @ b, square),
        "matmul-f16": (np.matmul, lambda a, b: a @ b, [x.astype(np.float16) for x in square]),
        "softmax": (nn.softmax, lambda x: x.softmax(-1), square[:1]),
        "lstm-gradient": (lg.grad(lstm), _torch_lstm_gradient, steps),
    }


def _export(folder: Path, target: str, side: int) -> int:
    skipped = shutil.ignore_patterns("*.so", "*.npz", "__pycache__")
    shutil.copytree(
        Path(lg.__file__).parent, folder / "loopgrad", ignore=skipped, dirs_exist_ok=True
    )
    shutil.copy(__file__, folder)
    for name, (program, _, args) in _cases(side).items():
        lg.jit(program, target=target).export(folder / f"{name}.lgx", *args)
    return 0


def _seconds(function: Callable[[], Any], wait: Callable[[], Any], count: int) -> float:
    wait()
    start = time.perf_counter()
    for _ in range(count):
        function()
    wait()
    return (time.perf_counter() - start) / count


def _row(path: Path, peer: Callable[..., Any], args: list[Any]) -> bool:
    import torch

    artifact = lg.runtime.load(path)
    ours = [artifact.to_device(x) for x in args]
    device = ours[0]._device
    theirs = [torch.from_numpy(x).to("cuda" if device.dlpack else "cpu") for x in args]
    found, expected = np.asarray(artifact(*ours), np.float32), peer(*theirs).float().cpu().numpy()
    error = np.abs(found - expected).max() / np.abs(expected).max()
    wait = torch.cuda.synchronize if device.dlpack else device.finish
    sides = (lambda: artifact(*ours), lambda: peer(*theirs))
    counts = [1 + int(_TURN_SECONDS / _seconds(each, wait, 2)) for each in sides]
    pairs = [
        [_seconds(x, wait, n) for x, n in zip(sides, counts, strict=True)] for _ in range(_ROUNDS)
    ]
    own, other = (1e3 * statistics.median(column) for column in zip(*pairs, strict=True))
    speedup = statistics.median(y / x for x, y in pairs)
    print(
        f"| {path.stem} | {device.name} | {error:.1e} | {own:.3f} | {other:.3f} | {speedup:.2f} |",
        flush=True,
    )
    return error < (2e-3 if args[0].itemsize == 2 else 1e-4) and speedup >= _TARGET


def _time(folder: Path, side: int) -> int:
    print(
        "| Program | Device | Error | loopgrad, ms | PyTorch, ms | Speed-up |\n|---|---|"
        + "--:|" * 4
    )
    met = [
        _row(folder / f"{name}.lgx", peer, args) for name, (_, peer, args) in _cases(side).items()
    ]
    return 0 if all(met) else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("export", "time"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", default="sm_90")
    parser.add_argument("--side", type=int, default=4096, help="the same for both actions")
    options = parser.parse_args()
    if options.action == "export":
        return _export(options.folder, options.target, options.side)
    return _time(options.folder, options.side)


if __name__ == "__main__":
    sys.exit(main())
