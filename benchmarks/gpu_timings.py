"""Artifacts timed beside PyTorch and JAX, with all arguments already on the device."""

from __future__ import annotations

import functools
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import loopgrad as lg
from loopgrad import nn
from loopgrad.support import trees
from programs import OTHER_KINDS, PROGRAMS

_LEAST_SPEEDUPS = {"PyTorch": 0.8, "JAX": 3.0}
_ROUNDS, _TURN_SECONDS = 9, 0.1
_TOLERANCES = {2: 2e-3, 4: 1e-4, 8: 1e-8}
_ENSEMBLE_STEPS = 200


class Case(NamedTuple):
    program: Callable[..., Any]
    arguments: Callable[[], Any]
    peer: str
    theirs: Callable[..., Any]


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


def _swing_step(angle: Any, speed: Any, xp: Any) -> Any:
    return angle + 0.01 * speed, speed - 0.01 * (xp.sin(angle) + 0.1 * speed)


def swing(angle: Any) -> Any:
    speed = angle * 0
    for _ in range(_ENSEMBLE_STEPS):
        angle, speed = _swing_step(angle, speed, np)
    return angle**2 + speed**2


def _jax_ensemble_gradient(angles: Any) -> Any:
    import jax

    def member(angle: Any) -> Any:
        start = angle, angle * 0
        end = jax.lax.fori_loop(0, _ENSEMBLE_STEPS, lambda _, x: _swing_step(*x, jax.numpy), start)
        return end[0] ** 2 + end[1] ** 2

    return jax.vmap(jax.grad(member))(angles)


def _jax_gradient(name: str, *args: Any) -> Any:
    import jax

    import programs_jax

    return jax.grad(getattr(programs_jax, name))(*args)


def cases(side: int) -> dict[str, Case]:
    width = side // 16

    def draw(*shape: int, scale: float = 1, seed: int = 0) -> Any:
        return np.random.default_rng(seed).standard_normal(shape, np.float32) * np.float32(scale)

    def squares(dtype: Any) -> list[Any]:
        return [draw(side, side, scale=0.1, seed=k).astype(dtype) for k in range(2)]

    def steps() -> list[Any]:
        return [draw(2 * width, 4 * width, scale=width**-0.5), draw(100, 32, width, seed=1)]

    return {
        "matmul-f32": Case(np.matmul, lambda: squares("f4"), "PyTorch", lambda a, b: a @ b),
        "matmul-f16": Case(np.matmul, lambda: squares("f2"), "PyTorch", lambda a, b: a @ b),
        "softmax": Case(nn.softmax, lambda: squares("f4")[:1], "PyTorch", lambda x: x.softmax(-1)),
        "lstm-gradient": Case(lg.grad(lstm), steps, "PyTorch", _torch_lstm_gradient),
        "ensemble-gradient": Case(
            lg.vmap(lg.grad(swing)), lambda: [draw(side**2 // 16)], "JAX", _jax_ensemble_gradient
        ),
    } | {
        f"loops-{name}": Case(
            lg.grad(function), draw_all, "JAX", functools.partial(_jax_gradient, name)
        )
        for name, (function, draw_all) in (PROGRAMS | OTHER_KINDS).items()
    }


def _in_pytorch(case: Case, args: Any, is_cuda: bool) -> tuple[Callable[[], Any], list[Any]]:
    import torch

    given = [torch.from_numpy(x).to("cuda" if is_cuda else "cpu") for x in args]
    return lambda: case.theirs(*given), [case.theirs(*given).cpu().numpy()]


def _in_jax(case: Case, args: Any, is_cuda: bool) -> tuple[Callable[[], Any], list[Any]]:
    os.environ["JAX_PLATFORMS"] = "cuda" if is_cuda else "cpu"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")
    given, compiled = jax.device_put(args), jax.jit(case.theirs)
    return lambda: jax.block_until_ready(compiled(*given)), jax.tree.leaves(compiled(*given))


def _seconds(function: Callable[[], Any], wait: Callable[[], Any], count: int) -> float:
    wait()
    start = time.perf_counter()
    for _ in range(count):
        function()
    wait()
    return (time.perf_counter() - start) / count


def _error(found: Any, expected: Any) -> float:
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    return float(np.abs(found - expected).max() / np.abs(expected).max())


def start_table() -> None:
    print("| Program | Device | Error | Launches | loopgrad, ms | Peer | Its ms | Speed-up |")
    print("|---|---|--:|--:|--:|---|--:|--:|")


def row(path: Path, case: Case) -> bool:
    """Print a row of the table. Returns whether the result is right and fast enough."""
    artifact, args = lg.runtime.load(path), case.arguments()
    ours = trees.map_leaves(lambda x: artifact.to_device(x) if np.ndim(x) else x, args)
    device = trees.leaves(ours)[0]._device
    prepare = _in_jax if case.peer == "JAX" else _in_pytorch
    theirs, expected = prepare(case, args, device.dlpack is not None)
    found = trees.leaves(artifact(*ours))
    error = max(_error(*pair) for pair in zip(found, expected, strict=True))
    device.start_recording()
    artifact(*ours)
    launches = sum(device.stop_recording().launches.values())
    # We launch on PyTorch's default stream, so one wait serves both sides.
    sides = (lambda: artifact(*ours), theirs)
    counts = [1 + int(_TURN_SECONDS / _seconds(each, device.finish, 2)) for each in sides]
    pairs = [
        [_seconds(each, device.finish, n) for each, n in zip(sides, counts, strict=True)]
        for _ in range(_ROUNDS)
    ]
    own, other = (1e3 * statistics.median(column) for column in zip(*pairs, strict=True))
    speedup = statistics.median(y / x for x, y in pairs)
    print(
        f"| {path.stem} | {device.name} | {error:.1e} | {launches:,} | {own:.3f} "
        f"| {case.peer} | {other:.3f} | {speedup:.2f} |",
        flush=True,
    )
    return error < _TOLERANCES[found[0].dtype.itemsize] and speedup >= _LEAST_SPEEDUPS[case.peer]
