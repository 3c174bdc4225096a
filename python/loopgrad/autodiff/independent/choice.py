"""Which loops are transposed an iteration at a time, and which store their values as any other."""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple

from mlir import ir

from loopgrad.autodiff.independent import sizes
from loopgrad.ir import control, marks, walk
from loopgrad.ir.outlining import is_in_loop
from loopgrad.ir.types import is_tensor, shape_of
from loopgrad.loops.dependence.accesses import accesses
from loopgrad.loops.dependence.forms import Forms
from loopgrad.loops.dependence.reductions import Accumulation
from loopgrad.loops.dependence.roles import analyze

SELECTIONS = ("argmax", "argmin", "with", "last")
"""The roles of scalars whose result is a value of one iteration. A private scalar is a `last`."""

_LITTLE_WORK = 32
"""A loop over fewer points is not worth analysing."""


class Independent(NamedTuple):
    """What reverse mode needs to know of an independent loop."""

    kinds: list[str]
    """The role of each carried value. A disjoint tensor that is only added to is an `add`."""
    leaders: list[int]
    """For each carried value, the one that decides which iteration it comes from."""
    totals: set[ir.Value]
    """The states of the tensors that are only added to, and the parts of those."""
    read: list[int]
    """The disjoint tensors that an iteration reads."""
    can_run_again: bool
    """Whether what it reads can be kept for later at a cost in proportion to the loop's own."""
    has_small_stacks: bool
    """Whether its residuals would go in stacks that are small beside its inputs."""


class Chooser:
    def __init__(self, active: Set[ir.Value], fitting: Set[ir.Block] | None = None) -> None:
        """Under a budget, `fitting` has the bodies of the outermost loops that it has room for."""
        self._active, self._fitting = active, fitting
        self._known: dict[ir.Block, Independent | None] = {}

    def __getitem__(self, loop: ir.Operation) -> Independent | None:
        """None if the loop must be transposed from its last iteration to its first."""
        block = walk.body(loop)
        if block not in self._known:
            is_long = marks.is_over_tiles(loop) or sizes.points(loop) >= _LITTLE_WORK
            is_candidate = self._fits(loop) and is_long
            self._known[block] = self._examine(loop) if is_candidate else None
        return self._known[block]

    def _fits(self, loop: ir.Operation) -> bool:
        around = (walk.body(op) for op in (loop, *walk.enclosing(loop)) if op.name == "scf.for")
        return self._fitting is None or not self._fitting.isdisjoint(around)

    def _examine(self, loop: ir.Operation) -> Independent | None:
        analysis, block = analyze(loop), walk.body(loop)
        if not analysis.is_independent:
            return None
        forms, kinds, leaders, totals = analysis.forms, [], [], set()
        readers: dict[int, list[tuple[ir.Operation, ir.Value]]] = {}
        for k, (role, carry) in enumerate(zip(analysis.roles, control.carries(loop), strict=True)):
            assert role is not None
            kind, result = role.kind, loop.results[k]
            if kind == "private" and not is_tensor(result):
                kind = "last"
            elif kind in ("add", "disjoint") and is_tensor(result):
                total = Accumulation(forms, loop, k)
                if total.kind == "add":
                    kind = "add"
                    totals |= {x for x in total.totals if shape_of(x)}
                elif reads := [x for x in accesses(forms, loop, k) or () if not x.is_write]:
                    readers[k] = [(x.op, x.version) for x in reads]
            has_rule = kind in ("add", "disjoint", "private", *SELECTIONS)
            if not has_rule and not self._active.isdisjoint(carry.targets):
                return None
            kinds.append(kind)
            leaders.append(k if role.leader is None else role.leader)
        if marks.is_over_tiles(loop):
            return Independent(kinds, leaders, totals, list(readers), True, False)
        kept = [found for k, found in readers.items() if is_in_loop(loop.operands[k + 3])]
        kept += [
            [(user, x) for user, _ in walk.uses(x) if loop in walk.enclosing(user)]
            for x in walk.free_values([block])
            if is_tensor(x) and is_in_loop(x)
        ]
        can_run_again = all(sizes.reads_most(forms, loop, found) for found in kept)
        is_small = not totals and self._has_small_stacks(forms, loop)
        return Independent(kinds, leaders, totals, list(readers), can_run_again, is_small)

    def _has_small_stacks(self, forms: Forms, loop: ir.Operation) -> bool:
        around = [loop, *(op for op in walk.enclosing(loop) if op.name in control.LOOPS)]
        is_box = all(
            op.name == "scf.for" and not any(map(is_in_loop, control.controls(op))) for op in around
        )
        return self._fitting is None and is_box and sizes.stores_little(forms, loop)

    def surely_runs_again(self, loop: ir.Operation) -> bool:
        """Whether a loop stores nothing under a budget, whatever its seeds are."""
        found = self[loop]
        if found is None or not found.can_run_again:
            return False
        pairs = zip(found.kinds, walk.results(loop), strict=True)
        return not any(kind == "private" and x in self._active for kind, x in pairs)
