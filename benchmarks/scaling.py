"""How compile time grows with steps, layers and operations, beside `torch.compile`."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np

import long_programs
import loopgrad as lg
import plots
import workloads
from compiling import command
from loopgrad.driver import compiler
from loopgrad.staging.assumptions import History
from measuring import empty_store
from thresholds import at_most
from timing import once

_SIZES = {
    "lstm": ("steps", (10, 100, 1000)),
    "gnmt": ("steps", (10, 100, 1000)),
    "pangu": ("layers", (2, 8, 64)),
}
_OPERATIONS = 100, 1000, 10_000
_TORCH_SECONDS, _TORCH_ROUNDS = 90, 3


def _compile(loss: Any, args: tuple[Any, ...]) -> float:
    """The seconds to trace, compile and load a gradient, without running it."""
    program = lg.value_and_grad(loss)._program
    with empty_store():
        return once(lambda: compiler.specialize(program, args, {}, "cpu", History()))


def _rounds(cases: Sequence[Any], rounds: int) -> tuple[Any, Any]:
    """The median seconds of each case, and its median ratio to the first."""
    times = np.array([[_compile(*case) for case in cases] for _ in range(rounds)])
    return np.median(times, axis=0), np.median(times / times[:, :1], axis=0)


def _torch(name: str, size: int) -> float:
    """The seconds of a first call under `torch.compile`, or infinity if it times out."""
    with (
        tempfile.TemporaryDirectory() as cache,
        subprocess.Popen(
            command("torch", name, size),
            env=os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache},
            stdout=subprocess.PIPE,
            start_new_session=True,
        ) as process,
    ):
        assert process.stdout is not None and process.stdout.readline()
        try:
            process.wait(_TORCH_SECONDS)
            return float(process.stdout.read())
        except subprocess.TimeoutExpired:
            return math.inf
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _beside_torch(name: str, size: int) -> tuple[float, float]:
    """The median seconds of `torch.compile`, and the median ratio of our compile time to them.

    Our time for each ratio is the mean of the compiles just before and just after that run.
    """
    case = workloads.sized(name, size)
    ours, theirs = [_compile(*case)], list[float]()
    while len(theirs) < _TORCH_ROUNDS and math.inf not in theirs:
        theirs.append(_torch(name, size))
        ours.append(_compile(*case))
    shares = np.convolve(ours, [0.5, 0.5], "valid") / np.minimum(theirs, _TORCH_SECONDS)
    return float(np.median(theirs)), float(np.median(shares))


def _flat(name: str, rounds: int, axes: Any) -> bool:
    unit, sizes = _SIZES[name]
    times, ratios = _rounds([workloads.sized(name, size) for size in sizes], rounds)
    theirs: dict[int, float] = {}
    worst = 0.0
    for size, ours, ratio in zip(sizes, times, ratios, strict=True):
        shown = "|"
        if name != "gnmt" and math.inf not in theirs.values():  # Dynamo skips `torch.lstm`.
            seconds, share = _beside_torch(name, size)
            theirs[size], worst = seconds, max(worst, share)
            shown = f"{seconds:.1f} | {share:.3f}"
            if seconds == math.inf:
                shown = f"over {_TORCH_SECONDS} | under {share:.3f}"
        print(f"| `{name}` | {size:,} {unit} | {ours:.2f} | {ratio:.2f} | {shown} |", flush=True)
    (line,) = axes.loglog(sizes, times, "o-", label=name)
    for size, seconds in theirs.items():
        marker = "^" if seconds == math.inf else "x"
        label = f"{name}, torch.compile" if size == sizes[0] else None
        axes.plot(size, min(seconds, _TORCH_SECONDS), marker, color=line.get_color(), label=label)
    axes.set_xlabel(unit)
    met = [
        at_most(f"{name}: the longest compile over the shortest", max(ratios) / min(ratios), 1.2),
        at_most(f"{name}: the compile time over torch.compile's", worst, 0.1),
    ]
    return all(met)


def _linear(kind: str, axes: Any) -> bool:
    times, ratios = _rounds([long_programs.program(kind, count) for count in _OPERATIONS], 1)
    power = math.log(ratios[-1] / ratios[-2]) / math.log(_OPERATIONS[-1] / _OPERATIONS[-2])
    print(f"| {kind} |", *(f"{x:.2f} |" for x in (*times, power)), flush=True)
    axes.loglog(_OPERATIONS, times, "o-", label=kind)
    axes.set_xlabel("operations")
    return at_most(f"{kind}: the exponent of growth", power, 1.15)


def run(rounds: int) -> bool:
    lg.jit(lambda x: x + 1)(1.0)
    figure, panels = plots.figure(1, 3, (9.6, 3.2), sharey=True)
    print(
        "| Program | Size | Compile, s | Over the smallest's | `torch.compile`, s | Ours over it |"
    )
    print("|---|---|--:|--:|--:|--:|")
    met = [_flat(name, rounds, panels[int(name == "pangu")]) for name in _SIZES]
    print()
    print(
        "| Operations on |", *(f"{n:,}, s |" for n in _OPERATIONS), "Power over the last decade |"
    )
    print("|---|--:|--:|--:|--:|")
    met += [_linear(kind, panels[2]) for kind in long_programs.KINDS]
    print()
    panels[0].set_ylabel("Compile time, s")
    for axes in panels:
        axes.legend(fontsize="small")
    plots.save(figure, "scaling")
    return all(met)
