"""Causal attention over 4,096 tokens, as plain NumPy and imported, beside eager PyTorch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

import loopgrad as lg
from thresholds import above, below
from timing import assert_close, compare, footprint, in_fresh_process
from whole.reductions import causal_attention, heads

_HEADS, _TOKENS = 8, 4096
_EAGER = "Eager PyTorch"


def _fused(q: Any, k: Any, v: Any) -> Any:
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def _call(name: str) -> Callable[[], Any]:
    args = heads(_HEADS, _TOKENS)
    if name == "NumPy":
        compiled = lg.jit(causal_attention)
        return functools.partial(compiled, *args)
    function = _fused if name == _EAGER else torch.compile(_fused, backend="loopgrad")
    return lambda: function(*map(torch.from_numpy, args)).numpy()


def _added_mib(name: str) -> float:
    """What the first call of a process adds. The timings have left its code in the cache."""
    call = _call(name)
    if name == "NumPy":
        lg.jit(lambda x: x + 1)(heads(1, 8)[0])  # This loads the compiler.
    return footprint(call)[1]


def run(rounds: int) -> bool:
    print("| Written in | loopgrad, ms | Eager PyTorch, ms | Speed-up |\n|---|--:|--:|--:|")
    eager, speedups = _call(_EAGER), []
    for name in ("NumPy", "PyTorch"):
        ours = _call(name)
        assert_close(ours(), eager())
        timed = compare(ours, eager, rounds)
        print(
            f"| {name} | {timed.ours * 1e3:.0f} | {timed.theirs * 1e3:.0f} | {timed.speedup:.2f} |"
        )
        speedups.append(timed.speedup)
    added, theirs = (in_fresh_process(_added_mib, name) for name in ("NumPy", _EAGER))
    print(
        f"\nThe first call adds {added:.0f} MiB to the peak memory, and PyTorch's {theirs:.0f} MiB."
    )
    return above("the least speed-up", min(speedups), 1) & below("the MiB added", added, 50)


if __name__ == "__main__":
    run(3)
