"""A tuned float32 product on an OpenCL device, beside CLBlast on the same device.

It needs CLBlast's shared library. If the system cannot find that, set CLBLAST to its path.
"""

from __future__ import annotations

import ctypes
import ctypes.util
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pyopencl as cl

import loopgrad as lg
from loopgrad.targets import registry
from thresholds import at_least
from timing import assert_close, compare

SHAPES = (1024, 1024, 1024), (384, 768, 768), (251, 383, 509)
_SECONDS, _LEAST_SPEEDUP = 90, 0.8
_ROW_MAJOR, _NO_TRANSPOSE = 101, 111


def _peer(library: Any, device: Any, a: Any, b: Any) -> Callable[[], None]:
    (m, k), n, flags = a.shape, b.shape[1], cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    found = np.zeros((m, n), np.float32)
    buffers = [cl.Buffer(device.context, flags, hostbuf=x) for x in (a, b, found)]
    queue, size = ctypes.c_void_p(device.queue.int_ptr), ctypes.c_size_t

    def call() -> None:
        left, right, out = (
            (ctypes.c_void_p(x.int_ptr), size(0), size(pitch))
            for x, pitch in zip(buffers, (k, n, n), strict=True)
        )
        layout, one, zero = (
            (_ROW_MAJOR, _NO_TRANSPOSE, _NO_TRANSPOSE),
            ctypes.c_float(1),
            ctypes.c_float(0),
        )
        status = library.CLBlastSgemm(
            *layout,
            size(m),
            size(n),
            size(k),
            one,
            *left,
            *right,
            zero,
            *out,
            ctypes.byref(queue),
            None,
        )
        assert status == 0, f"CLBlast's status is {status}"
        device.finish()

    call()
    cl.enqueue_copy(device.queue, found, buffers[2])
    assert_close(found, a @ b)
    return call


def _row(library: Any, device: Any, shape: tuple[int, int, int], rounds: int) -> bool:
    rng, (m, k, n) = np.random.default_rng(0), shape
    a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
    compiled, on_device = (
        lg.jit(np.matmul, target="opencl"),
        [lg.to_device(x, "opencl") for x in (a, b)],
    )
    peer = _peer(library, device, a, b)

    def ours() -> None:
        compiled(*on_device)
        device.finish()

    assert_close(np.asarray(compiled(*on_device)), a @ b)
    untuned = compare(ours, peer, rounds)
    trials = lg.tune(compiled, *on_device, seconds=_SECONDS, progress=False, table=False).trials
    assert_close(np.asarray(compiled(*on_device)), a @ b)
    tuned = compare(ours, peer, rounds)
    times = f"{1e3 * tuned.theirs:.1f} | {1e3 * tuned.ours:.1f}"
    print(
        f"| {m} x {k} x {n} | {times} | {untuned.speedup:.2f} | {tuned.speedup:.2f} | {trials} |",
        flush=True,
    )
    return at_least(f"{m} x {k} x {n}: the tuned speed-up", tuned.speedup, _LEAST_SPEEDUP)


def run(rounds: int) -> bool:
    if not (path := os.environ.get("CLBLAST") or ctypes.util.find_library("clblast")):
        print(f"{__doc__}\nCLBlast was not found.\n")
        return False
    library, device = ctypes.CDLL(path), registry.resolve("opencl").open_device()
    print(f"Beside CLBlast on {device.name}, after {_SECONDS} s of tuning\n")
    print(
        "| Product | CLBlast, ms | Tuned, ms | Untuned speed-up | Tuned speed-up | Trials |\n|---|"
        + "--:|" * 5
    )
    met = [_row(library, device, shape, rounds) for shape in SHAPES]
    print()
    return all(met)
