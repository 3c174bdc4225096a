"""The gradient of a long `while` under a memory budget, beside Equinox's checkpointed loop."""

from __future__ import annotations

import statistics
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import loopgrad as lg
from thresholds import above, at_most
from timing import assert_close, footprint, in_fresh_process, once

STEPS, SIZE, MIB = 1_000_000, 1_000, 1 << 20
BUDGET = 64 * MIB
START = np.linspace(0.1, 0.9, SIZE)

# The cheap step is the hard case, since storing a step costs the same whatever it computes.
FIELDS: dict[str, Callable[[Any, Any], Any]] = {
    "logistic": lambda xp, x: x * (1 - x),
    "sine": lambda xp, x: xp.sin(x),
}


def program(name: str) -> Callable[[np.ndarray, float], float]:
    """Euler's method up to a time, so the trip count is known only once the loop has run."""
    field = FIELDS[name]

    def total(x: np.ndarray, until: float) -> float:
        t = 0.5 / STEPS
        while t < until:
            x, t = x + field(np, x) / STEPS, t + 1 / STEPS
        return np.sum(x)

    return total


def ours(name: str, memory: int) -> Callable[[float], np.ndarray]:
    gradient = lg.grad(program(name), memory=memory)
    return lambda until: gradient(START, until)


def hessian_product(name: str, memory: int) -> Callable[[float], np.ndarray]:
    gradient, along = lg.grad(program(name), memory=memory), np.ones(SIZE)
    product = lg.jit(lambda x, until: lg.jvp(lambda x: gradient(x, until), (x,), (along,))[1])
    return lambda until: product(START, until)


def equinox(name: str, memory: int) -> Callable[[float], np.ndarray]:
    """Equinox's gradient, with as many checkpoints as fit the budget."""
    import equinox.internal
    import jax

    jax.config.update("jax_enable_x64", True)

    def total(x: Any, until: Any) -> Any:
        x, _ = equinox.internal.while_loop(
            lambda s: s[1] < until,
            lambda s: (s[0] + FIELDS[name](jax.numpy, s[0]) / STEPS, s[1] + 1 / STEPS),
            (x, jax.numpy.float64(0.5 / STEPS)),
            kind="checkpointed",
            checkpoints=memory // (START.nbytes + 8),
        )
        return x.sum()

    gradient = jax.jit(jax.grad(total)).lower(START, 1.0).compile()
    return lambda until: np.asarray(gradient(START, until))


def _measure_one_call(
    make: Callable[[str, int], Any], name: str, memory: int
) -> tuple[Any, float, float]:
    call = make(name, memory)
    # Compile with a short run. Equinox is compiled already, and would touch all its memory in one.
    if make is not equinox:
        call(5 / STEPS)
    return footprint(lambda: call(1.0))


def _expected(name: str) -> tuple[np.ndarray, np.ndarray]:
    """The first and second derivatives by forward mode, which works as elements are independent."""
    field = FIELDS[name]

    def final(x: np.ndarray) -> np.ndarray:
        for _ in range(STEPS):
            x = x + field(np, x) / STEPS
        return x

    ones = np.ones(SIZE)
    return lg.jvp(lambda x: lg.jvp(final, (x,), (ones,))[1], (START,), (ones,))


def _row(name: str, rounds: int) -> bool:
    slope, curvature = _expected(name)
    peaks = []
    for make, expected in ((ours, slope), (equinox, slope), (hessian_product, curvature)):
        found, growth, seconds = in_fresh_process(_measure_one_call, make, name, BUDGET)
        assert_close(found, expected)
        peaks.append(growth)
    forward = lg.jit(program(name))
    calls = [lambda until: forward(START, until), ours(name, BUDGET), equinox(name, BUDGET)]
    for call in calls:
        call(0.01)
    times = [[once(lambda call=call: call(1.0)) for call in calls] for _ in range(rounds)]
    cost = statistics.median(own / plain for plain, own, _ in times)
    speedup = statistics.median(peer / own for _, own, peer in times)
    plain, own, peer = (statistics.median(column) for column in zip(*times, strict=True))
    print(
        f"| {name} | {plain:.2f} | {own:.2f} | {cost:.1f} | {peaks[0]:.0f} | {peer:.1f} "
        f"| {peaks[1]:.0f} | {speedup:.1f} | {seconds:.2f} | {peaks[2]:.0f} |"
    )
    met = [
        at_most(f"{name}: the gradient's time over the forward time", cost, 8),
        above(f"{name}: the speed-up over Equinox", speedup, 1),
        at_most(f"{name}: the gradient's peak in MiB", peaks[0], 80),
        at_most(f"{name}: the Hessian-vector product's peak in MiB", peaks[2], 2 * BUDGET / MIB),
    ]
    return all(met)


def run(rounds: int) -> bool:
    print(f"A while loop of {STEPS:,} steps over {SIZE:,} values, under {BUDGET // MIB} MiB\n")
    print(
        "| Step | Forward, s | Gradient, s | Ratio | Peak, MiB | Equinox, s | Its peak, MiB "
        "| Speed-up | Hessian product, s | Its peak, MiB |"
    )
    print("|---|" + "--:|" * 9)
    met = [_row(name, min(rounds, 3)) for name in FIELDS]
    print()
    plot()
    return all(met)


def plot(name: str = "logistic") -> None:
    from matplotlib import ticker

    import plots

    budgets, slope = [MIB // 8 << 2 * k for k in range(7)], _expected(name)[0]
    forward = lg.jit(program(name))
    forward(START, 0.01)
    points = []
    for memory in budgets:
        runs = [in_fresh_process(_measure_one_call, make, name, memory) for make in (ours, equinox)]
        for found, _, _ in runs:
            assert_close(found, slope)
        points.append([*(seconds for _, _, seconds in runs), once(lambda: forward(START, 1.0))])
        print(
            f"{memory / MIB:g} MiB:",
            *(f"{seconds:.2f} s" for seconds in points[-1]),
            file=sys.stderr,
        )
    figure, axes = plots.figure()
    labels = {
        "loopgrad's gradient": "o-",
        "Equinox's gradient": "s-",
        "loopgrad, forward only": "k:",
    }
    sizes = [memory / MIB for memory in budgets]
    for (label, style), seconds in zip(labels.items(), zip(*points, strict=True), strict=True):
        axes.loglog(sizes, seconds, style, label=label)
    axes.set(xlabel="Budget, MiB", ylabel="Seconds", xticks=sizes)
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axes.legend()
    plots.save(figure, "budget")
