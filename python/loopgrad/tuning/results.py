"""The results of `lg.tune`, `lg.kernels` and `lg.list_choices`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from loopgrad.errors import Error, Span
from loopgrad.support.tables import table

_KERNELS_SHOWN = 20


@dataclass(frozen=True)
class Kernel:
    """One of a program's kernels, or several that are equal."""

    key: str
    span: Span | None
    extents: tuple[int | None, ...]
    reductions: int
    """How many of the last extents are reduced."""
    plan: str
    source: str
    """Where the plan comes from: "default", "tuned", "nearby" or "pinned"."""
    _context: Any = field(repr=False, compare=False)


@dataclass(frozen=True)
class Choice:
    """A place in a program at which the compiler can do one of several things."""

    key: str
    span: Span | None
    knobs: str
    """Those of the candidate that is taken, such as "8,64". The untransformed one has "none"."""
    source: str
    """What decides: "predicted", "tuned", "nearby", "pinned" or "forced"."""
    candidates: dict[str, str]
    """What each candidate does, in words, by its knobs."""
    _context: Any = field(repr=False, compare=False)


@dataclass(frozen=True)
class TunedChoice:
    key: str
    span: Span | None
    trials: int
    """The number of trials, with those of earlier runs."""
    before: str
    after: str
    """What is done at the place, in words."""
    is_improved: bool
    note: str


@dataclass(frozen=True)
class TunedKernel:
    key: str
    span: Span | None
    calls: int
    trials: int
    """The number of trials, with those of earlier runs."""
    before: float
    after: float
    roofline: float | None
    """`before`, `after` and `roofline` are seconds for one call of the kernel."""
    plan: str
    is_improved: bool
    note: str


def show_seconds(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}" if seconds < 100 else f"{seconds:.0f} s"
    return f"{seconds * 1e9:.0f} ns"


def new_figure() -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise Error('a plot needs matplotlib: install loopgrad with its extra "plot"') from None
    return Figure(figsize=(6.4, 3.6), layout="constrained")


@dataclass(frozen=True, repr=False)
class Tuning:
    """What a run of the tuner found for one kind of machine. Print it for a table."""

    machine: str
    before: float | None
    after: float | None
    """Seconds for a call of the whole program. None, if it was tuned for another machine."""
    kernels: list[TunedKernel]
    """The slowest first."""
    trials: int
    failed: int
    scored: int
    """How many candidates were measured, how many of those failed, and how many were scored."""
    seconds: float
    curve: list[tuple[float, int, float]]
    """After each batch: the seconds, the trials, and the speed-up as it then seemed."""
    others: Sequence[Tuning] = ()
    """The results for a cluster's other kinds of machine."""
    choices: Sequence[TunedChoice] = ()
    choices_speedup: float = 1.0
    """What the new choices gain alone. The kernels are those that the program has with them."""
    is_at_limit: bool = False
    """Whether it stopped early, since further trials were predicted to gain next to nothing."""

    @property
    def speedup(self) -> float:
        """The speed-up of the whole program if it was timed, or else of its parts together."""
        if self.before and self.after:
            return self.before / self.after
        before = sum(each.calls * each.before for each in self.kernels)
        after = sum(each.calls * each.after for each in self.kernels)
        return self.choices_speedup * (before / after if after else 1.0)

    def __repr__(self) -> str:
        return f"<loopgrad.Tuning: {self.speedup:.2f} times as fast after {self.trials} trials>"

    def __str__(self) -> str:
        def row(each: TunedKernel) -> list[str]:
            times = map(show_seconds, (each.before, each.after))
            roofline = (
                f"{min(1, each.roofline / each.after):.0%}" if each.roofline and each.after else ""
            )
            result = (
                f"{each.before / each.after:.2f}x" if each.is_improved else each.note or "unchanged"
            )
            return [each.key, f"{each.calls:,}", f"{each.trials:,}", *times, roofline, result]

        def outcome(each: TunedChoice) -> str:
            if each.is_improved:
                return f"now: {each.after} (was: {each.before})"
            return f"{each.note or 'unchanged'}: {each.after}"

        lines = [
            f"{self.machine}: {self.trials:,} trials in {self.seconds:.1f} s, "
            f"{self.failed:,} failed"
        ]
        made = ((each.span, [f"{each.trials:,}", outcome(each)]) for each in self.choices)
        lines += table("Choices", "Trials, Result", made, is_text=True)
        rows = ((each.span, row(each)) for each in self.kernels[:_KERNELS_SHOWN])
        lines += table("Kernels", "Key, Calls, Trials, Before, After, Of roofline, Result", rows)
        if hidden := len(self.kernels[_KERNELS_SHOWN:]):
            lines.append(f"and {hidden} more")
        is_empty = not (self.kernels or self.choices)
        lines.append("It runs no array kernels: nothing to tune." if is_empty else "")
        if self.is_at_limit:
            lines.append(
                "Stopped early: the program is at its limit, as far as the tuner can tell."
            )
        if self.choices_speedup > 1:
            lines.append(f"The new choices alone: {self.choices_speedup:.2f}x")
        if self.before and self.after:
            times = f"{show_seconds(self.before)} before, {show_seconds(self.after)} after"
            lines.append(f"The whole program: {times}, {self.speedup:.2f}x")
        else:
            parts = "choices and the kernels" if self.choices else "kernels"
            lines.append(f"The {parts} together: {self.speedup:.2f}x")
        return "\n\n".join(["\n".join(lines), *map(str, self.others)])

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the speed-up against time. The file's suffix says its format."""
        figure = new_figure()
        axes = figure.subplots()
        for each in (self, *self.others):
            seconds, _, speedups = zip((0, 0, 1), *each.curve, strict=True)
            axes.step(seconds, speedups, where="post", label=each.machine)
        axes.set(xlabel="Seconds", ylabel="Speed-up, by the trials")
        axes.legend()
        figure.savefig(path)
