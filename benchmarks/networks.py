"""A training step of each network in examples/, beside jitted JAX and eager PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch

import loopgrad as lg
import networks_jax
import networks_torch
import plots
import training
import workloads
from thresholds import at_least
from timing import assert_close, compare

_TUNING_SECONDS = 60


def _stepping(step: Any, args: Any, wait: Callable[[Any], Any]) -> Callable[[], Any]:
    """Returns a function that takes one more training step at each call, and returns its loss."""
    state, rest = list(args[:2]), args[2:]

    def call() -> Any:
        *state[:], value = wait(step(*state, *rest))
        return value

    return call


def _in_torch(name: str) -> Callable[[], Any]:
    params, *batch = workloads.loss_arguments(name)
    leaves = {key: torch.tensor(x, requires_grad=True) for key, x in params.items()}
    given, loss = list(map(torch.tensor, batch)), getattr(networks_torch, name)
    adam = torch.optim.Adam(leaves.values(), workloads.RATE, training.DECAYS, fused=True)

    def call() -> Any:
        adam.zero_grad()
        (value := loss(leaves, *given)).backward()
        adam.step()
        return value.detach()

    return call


def _check_gradients(name: str, step: Any, args: Any) -> None:
    """After one step, Adam's first moment is a multiple of the gradient."""
    loss, moments = getattr(networks_torch, name), step(*args)[1]
    for key, slope in networks_torch.value_and_grad(loss, args[0], *args[4:])[1].items():
        assert_close(moments[key][0] / np.float32(1 - training.DECAYS[0]), slope)


def _row(name: str, rounds: int) -> tuple[float, float]:
    step, args = workloads.step(name), workloads.step_arguments(name)
    ours, jitted = (
        _stepping(step, args, lambda x: x),
        networks_jax.adam(getattr(networks_jax, name)),
    )
    copies = jax.tree.map(jax.numpy.array, args)
    peers = _stepping(jitted, copies, jax.block_until_ready), _in_torch(name)
    value = ours()
    for peer in peers:
        assert_close(value, np.asarray(peer()))
    _check_gradients(name, step, args)
    untuned = min(compare(ours, peer, (rounds + 1) // 2).speedup for peer in peers)
    lg.tune(step, *args, seconds=_TUNING_SECONDS, progress=False, table=False)
    _check_gradients(name, step, args)
    results = [compare(ours, peer, rounds) for peer in peers]
    closest = min(results, key=lambda each: each.speedup)
    times = (f"{1e3 * x:.1f} |" for x in (closest.ours, *(each.theirs for each in results)))
    count = sum(x.size for x in args[0].values())
    print(
        f"| `{name}` | {count:,} |", *times, f"{untuned:.2f} | {closest.speedup:.2f} |", flush=True
    )
    return untuned, closest.speedup


def run(rounds: int) -> bool:
    print(f"Beside JAX {jax.__version__} and PyTorch {torch.__version__.partition('+')[0]}\n")
    print("| Network | Parameters | loopgrad, ms | JAX, ms | PyTorch, ms | Untuned | Tuned |")
    print("|---|" + "--:|" * 6)
    untuned, tuned = zip(*(_row(name, rounds) for name in workloads.NETWORKS), strict=True)
    print(f"\nThe least speed-up after tuning is {min(tuned):.2f}.\n")
    series = {"untuned": untuned, "tuned": tuned}
    plots.bars("networks", list(workloads.NETWORKS), series, "Speed-up over the faster peer")
    return at_least("the least tuned speed-up", min(tuned), 1.2)
