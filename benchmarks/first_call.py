"""One first call, in this process. It prints the seconds to start the compiler, and of the call.

Usage: first_call.py loopgrad|jax PROGRAM, or first_call.py torch lstm|pangu SIZE
"""

from __future__ import annotations

import importlib
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import programs
from timing import once


def _arguments(name: str) -> Any:
    if name in programs.PROGRAMS:
        return programs.PROGRAMS[name][1]()
    import workloads

    return workloads.step_arguments(name)


def _ours(name: str) -> Callable[[], object]:
    import loopgrad as lg
    import workloads

    is_loop, args = name in programs.PROGRAMS, _arguments(name)
    compiled = lg.grad(getattr(programs, name)) if is_loop else workloads.step(name)
    return lambda: compiled(*args)


def _jax(name: str) -> Callable[[], object]:
    import jax

    if name in programs.PROGRAMS:
        compiled = jax.jit(jax.grad(getattr(importlib.import_module("programs_jax"), name)))
    else:
        import networks_jax

        compiled = networks_jax.adam(getattr(networks_jax, name))
    args = jax.block_until_ready(jax.device_put(_arguments(name)))
    return lambda: jax.block_until_ready(compiled(*args))


def _torch(name: str, size: str) -> Callable[[], object]:
    import torch

    import networks_torch
    import workloads

    _, (params, *rest) = workloads.sized(name, int(size))
    params = params if isinstance(params, dict) else dict(enumerate(params))
    compiled = torch.compile(getattr(networks_torch, name))
    return lambda: networks_torch.value_and_grad(compiled, params, *rest)


def main(side: str, *program: str) -> None:
    start = time.perf_counter()
    library = importlib.import_module(side)
    if side == "torch":
        library.compile(lambda x: x + 1)(library.ones(1))
    else:
        np.asarray(library.jit(lambda x: x + 1)(1.0))
    print(time.perf_counter() - start, flush=True)
    print(once({"loopgrad": _ours, "jax": _jax, "torch": _torch}[side](*program)))


if __name__ == "__main__":
    main(*sys.argv[1:])
