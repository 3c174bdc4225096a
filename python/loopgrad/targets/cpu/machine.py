"""A CPU and a number of threads, as the tuning store and the cost model see them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from loopgrad.costmodel.model import Features
    from loopgrad.schedule.plan import Plan
    from loopgrad.schedule.shape import KernelShape
    from loopgrad.targets.interface import Rates


class CpuMachine(NamedTuple):
    """Its key is these fields in order. Those from `vector_bytes` on are features too."""

    architecture: str
    cpu: str
    vector_bytes: int
    vector_registers: int
    fma: int
    l1_bytes: int
    l2_bytes: int
    threads: int

    @staticmethod
    def parse(key: str) -> CpuMachine:
        """Raises ValueError if it is not a key."""
        parts = key.split("/")
        if len(parts) != len(CpuMachine._fields) or not all(n.isdecimal() for n in parts[2:]):
            raise ValueError(f"{key!r} does not name a machine")
        machine = CpuMachine._make([*parts[:2], *map(int, parts[2:])])
        if not all(machine._replace(fma=1)) or max(machine[2:]) > 1 << 40:
            raise ValueError(f"{key!r} does not name a machine")
        return machine

    def __str__(self) -> str:
        return "/".join(map(str, self))

    @property
    def family(self) -> str:
        return "cpu"

    @property
    def label(self) -> str:
        return f"{self.cpu}, {self.threads} {'threads' if self.threads > 1 else 'thread'}"

    @property
    def cached_bytes(self) -> int:
        return self.l2_bytes * self.threads

    def plan_problem(self, plan: Plan, shape: KernelShape) -> str | None:
        from loopgrad.targets.cpu.plans import meaning

        return meaning.problem(plan, shape)

    def features(self, plans: Sequence[Plan], shape: KernelShape, rates: Rates) -> Features:
        from loopgrad.schedule.batch import rows_of
        from loopgrad.targets.cpu.plans.features import plan_features

        return plan_features(rows_of(plans, shape), shape, self, rates)
