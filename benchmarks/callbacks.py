"""What a callback, a progress bar and a disabled log record cost in a loop of short steps."""

from __future__ import annotations

import functools
import io
import logging
from typing import Any

import jax
import numpy as np
import tqdm

import loopgrad as lg
from thresholds import at_least, at_most
from timing import assert_close, compare

_LOG = logging.getLogger("benchmark")
_STEPS, _CALLS = 30_000_000, 2_000
_FILE = io.StringIO()


def plain(x: Any) -> Any:
    for _ in range(_STEPS):
        x = 0.999 * x + 0.001 * x * x
    return x


def logged(x: Any) -> Any:
    for i in range(_STEPS):
        x = 0.999 * x + 0.001 * x * x
        _LOG.debug("step %d: %g", i, np.exp(x))
    return x


def with_bar(x: Any) -> Any:
    for _ in tqdm.trange(_STEPS, file=_FILE):
        x = 0.999 * x + 0.001 * x * x
    return x


def calling(x: Any) -> Any:
    for _ in range(_CALLS):
        x = lg.pure_callback(np.cos, x, x)
    return x


def calling_jax(x: Any) -> Any:
    return jax.lax.fori_loop(0, _CALLS, lambda _, x: jax.pure_callback(np.cos, x, x), x)


def run(rounds: int) -> bool:
    jax.config.update("jax_enable_x64", True)
    print("| Each step has | ns a step | Compared with | ns a step |")
    print("|---|--:|---|--:|")
    met, start = [], np.float64(1.0)
    bare = functools.partial(lg.jit(plain), start)
    for name, function, most in (("A disabled record", logged, 1.05), ("A bar", with_bar, 3)):
        ours = functools.partial(lg.jit(function), start)
        assert_close(ours(), bare())
        found = compare(ours, bare, rounds)
        own, other = (seconds / _STEPS * 1e9 for seconds in found[:2])
        print(f"| {name} | {own:.1f} | The loop alone | {other:.1f} |")
        met.append(at_most(f"the cost of {name.lower()}", 1 / found.speedup, most))
    x, theirs = np.linspace(0, 1, 8), jax.jit(calling_jax)
    ours = functools.partial(lg.jit(calling), x)
    assert_close(ours(), np.asarray(theirs(x)))
    found = compare(ours, lambda: theirs(x).block_until_ready(), rounds)
    own, other = (seconds / _CALLS * 1e9 for seconds in found[:2])
    print(f"| A callback on 8 numbers | {own:,.0f} | JAX | {other:,.0f} |")
    return at_least("a callback's speedup over JAX", found.speedup, 1) and all(met)
