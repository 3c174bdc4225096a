"""What `Compiled.profile` gives, and how it is read from a call's counters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from loopgrad.errors import Span
from loopgrad.runtime.device.use import DeviceUse
from loopgrad.runtime.executable import Check
from loopgrad.runtime.source_loops import Remark, SourceLoop, loop_tables, source_loops
from loopgrad.support.sizes import show_bytes
from loopgrad.support.tables import table

_SEPARATOR = "|"
_KERNELS_SHOWN = 20


def counter_name(*parts: object) -> str:
    """A counter's name consists of the kind of row, the row's own name, and the column."""
    return _SEPARATOR.join(map(str, parts))


def counter_parts(name: str) -> list[str]:
    return name.split(_SEPARATOR)


class Kernel(NamedTuple):
    span: Span | None
    extents: str
    calls: int
    seconds: float
    flops: int
    """The total over all calls. An op such as `exp` counts as one."""
    bytes: int
    """The sizes of its arrays, summed over all calls."""


class Residual(NamedTuple):
    """A value of the function that its gradient needs."""

    span: Span | None
    type: str
    times: int
    bytes: int
    """The total. Under a budget, only a part is held at a time."""


class Loop(NamedTuple):
    """A loop under a budget."""

    span: Span | None
    steps: int
    replayed: int
    """The steps that were run again, those that were taped included."""
    checkpoints: int
    """The largest number that was held at one time."""
    checkpoint_bytes: int
    segment_bytes: int
    """Its longest tape."""


class Budget(NamedTuple):
    peak_bytes: int
    least_bytes: int
    loops: list[Loop]


class Choice(NamedTuple):
    """A place at which the compiler could do one of several things."""

    span: Span | None
    key: str
    source: str
    """What decided: "predicted" for the model, "stored" for tuning or a pin, or "forced"."""
    taken: str
    """What is done there, in words."""


@dataclass(frozen=True, repr=False)
class Profile:
    """Where one call's time and memory went. Print it for tables."""

    result: Any
    seconds: float
    kernels: list[Kernel]
    """The slowest first."""
    stored: list[Residual]
    recomputed: list[Residual]
    budgets: list[Budget]
    device: DeviceUse | None = None
    """On an accelerator. An NPU's times are simulated."""
    loops: list[SourceLoop] = field(default_factory=list)
    """How each loop of the source was compiled."""
    choices: list[Choice] = field(default_factory=list)

    def _kernel_row(self, each: Kernel) -> list[str]:
        rates = (
            amount / each.seconds / 1e9 if each.seconds else 0
            for amount in (each.flops, each.bytes)
        )
        return [
            *(each.extents, f"{each.calls:,}", f"{1e3 * each.seconds:.3f}"),
            *(f"{each.seconds / self.seconds:.1%}", f"{each.flops / max(1, each.bytes):.2f}"),
            *(f"{rate:.1f}" for rate in rates),
        ]

    def __repr__(self) -> str:
        share = sum(each.seconds for each in self.kernels) / self.seconds
        lines = [f"{1e3 * self.seconds:.3f} ms, {share:.0%} of it in {len(self.kernels)} kernels"]
        if self.device is not None:
            if self.device.simulation:
                lines[0] += " (simulated)"
            lines.append(repr(self.device))
        columns = "Extents, Calls, ms, Share, FLOP/B, GFLOP/s, GB/s"
        slowest = self.kernels[:_KERNELS_SHOWN]
        lines += table("Kernels", columns, ((x.span, self._kernel_row(x)) for x in slowest))
        lines += loop_tables(self.loops)
        made = ((x.span, [x.taken, x.source]) for x in self.choices)
        lines += table("Choices", "Taken, Source", made, is_text=True)
        for title, values in (("Stored", self.stored), ("Recomputed", self.recomputed)):
            rows = ((x.span, [x.type, f"{x.times:,}", show_bytes(x.bytes)]) for x in values)
            lines += table(title, "Type, Times, In all", rows)
        for budget in self.budgets:
            rows = (
                (x.span, [*(f"{n:,}" for n in x[1:4]), *map(show_bytes, x[4:])])
                for x in budget.loops
            )
            lines += table("Replayed", "Steps, Run again, Checkpoints, Each, Longest tape", rows)
            lines.append(
                f"Checkpoints and tapes held at most {show_bytes(budget.peak_bytes)}. "
                f"The least budget is {budget.least_bytes} bytes."
            )
        return "\n".join(lines)


class Observation(NamedTuple):
    """The raw measurements of one call."""

    checks: Sequence[Check]
    nanoseconds: int
    counters: list[int]
    budgets: list[tuple[int, int, int, list[tuple[int, int, int, int, int]]]]
    device: DeviceUse | None = None

    def rows(self) -> dict[str, dict[tuple[Span | None, str], dict[str, int]]]:
        """The counts, by the kind of row, the row and the column."""
        rows: dict[str, dict[tuple[Span | None, str], dict[str, int]]] = defaultdict(dict)
        for (name, span), amount in zip(self.checks, self.counters, strict=False):
            if amount:
                kind, row, column = name.split(_SEPARATOR)
                rows[kind].setdefault((span, row), defaultdict(int))[column] += amount
        return rows

    def profile(self, result: Any) -> Profile:
        rows = self.rows()
        kernels = [
            Kernel(
                span,
                row.partition(" ")[2],
                x["calls"],
                max(0, x["time"] - x["overhead"]) / 1e9,
                x["flops"],
                x["bytes"],
            )
            for (span, row), x in rows["kernel"].items()
        ]
        stored, recomputed = (
            sorted(
                (Residual(*key, x["count"], x["bytes"]) for key, x in rows[kind].items()),
                key=lambda each: -each.bytes,
            )
            for kind in ("stored", "recomputed")
        )
        # The checks that follow a budget's own hold the source lines of its loops.
        budgets = [
            Budget(
                peak, least, [Loop(self.checks[k].span, *x) for k, x in enumerate(loops, check + 1)]
            )
            for check, peak, least, loops in self.budgets
        ]
        overhead = 3 * sum(x["overhead"] for x in rows["kernel"].values())
        seconds = max((self.nanoseconds - overhead) / 1e9, sum(x.seconds for x in kernels), 1e-9)
        kernels.sort(key=lambda each: -each.seconds)
        loops = source_loops(
            Remark(span, *name.split(_SEPARATOR, 3)[1:])
            for name, span in self.checks
            if name.startswith(counter_name("loop", ""))
        )
        choices = [
            Choice(span, *name.split(_SEPARATOR, 3)[1:])
            for name, span in self.checks
            if name.startswith(counter_name("choice", ""))
        ]
        tables = kernels, stored, recomputed, budgets
        return Profile(result, seconds, *tables, self.device, loops, choices)
