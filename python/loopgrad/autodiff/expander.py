"""The order in which the ops of `diff` are expanded.

Derivative ops and the ops in `EXPANSIONS` are expanded from the innermost outwards, so that each
sees plain code. The expansion of a composite is deferred until nothing is left to differentiate it,
and composites are then lowered from the outermost inwards. A derivative op that replays its callee
counts as a composite.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

from mlir import ir

from loopgrad.autodiff import finite, output
from loopgrad.autodiff.careful.runtime_activity import hold_flat_values
from loopgrad.autodiff.checkpointing import budgets, limits, reversal
from loopgrad.autodiff.checkpointing.budgets import DEFERRED, budget_of, hard_limit
from loopgrad.autodiff.checkpointing.deferred import can_defer
from loopgrad.autodiff.composites import COMPOSITES, load_rules, load_rules_for
from loopgrad.autodiff.convergence.transform import converge_derivatives
from loopgrad.autodiff.derive import derive
from loopgrad.autodiff.kinks import smoothing
from loopgrad.autodiff.reverse import Reverse
from loopgrad.fusion.reductions.passes import tile_reductions
from loopgrad.ir import functions, marks, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import derivative_ops, invoke
from loopgrad.ir.passes import InvalidIR, Pass
from loopgrad.loops.raising.raise_loops import raise_deferred
from loopgrad.loops.wavefronts.skew import skew
from loopgrad.targets import registry
from loopgrad.transforms.dead_code import remove_dead_code
from loopgrad.transforms.normalize import require_normal_form
from loopgrad.transforms.simplify import simplify

EXPANSIONS: dict[str, Callable[[Expander, ir.Operation], ir.Operation]] = {}
"""For an op's name, the rule that builds a function from the op's operands to its results."""
IS_PLAIN_LOOP: dict[str, Callable[[ir.Operation, ir.Operation], bool]] = {}
"""For such an op's name: whether an op, in a function, is a loop that may stop on a tolerance."""


def _substitute(function: ir.Operation, op: ir.Operation, replacement: ir.Operation) -> None:
    with Builder(walk.body(function), function.location) as b, b.before(op):
        b.replace(op, b.splice(walk.body(replacement), walk.operands(op)))
    replacement.erase()


def lower(function: ir.Operation, op: ir.Operation) -> None:
    with Builder(walk.body(function), function.location) as b, b.before(op):
        b.replace(op, COMPOSITES[op.name].lower(b, op))


class Expander:
    def __init__(self, module: ir.Operation, target: str = "cpu", choices: str = "") -> None:
        self.module, self.target, self.choices = module, target, choices
        self._open: set[ir.Operation] = set()

    def run(self, chosen: Callable[[ir.Operation], bool], memory: int = 0) -> None:
        """Expand every derivative op, and lower the chosen composites."""
        load_rules_for(self.module)
        roots = self._roots()
        if memory:
            budgets.set_default(roots, memory)
        if any(map(functions.differentiates, roots)):
            self._expose_loops(roots)
            output.split_calls(roots)
            smoothing.prepare(roots)
            converge_derivatives(roots, self.expand)
        if marks.RAISES_LATER in self.module.attributes:
            smoothing.smooth_loops(roots)
            raise_deferred(self.module)
        for function in roots:
            self._finish(function, chosen)
        used = set(functions.reachable(roots))
        for function in walk.functions(self.module).values():
            if function in used:
                if finite.is_checked(function):
                    finite.name_iterations(function, last=True)
                simplify(function)
            else:
                function.erase()

    def _roots(self) -> list[ir.Operation]:
        """The functions that stay in the module: the public ones, and those that no op calls.

        An op that calls a public function gets a copy, so that lowering the composites of the
        original does not hide their rules from that op.
        """
        every, named = walk.functions(self.module), set()
        copies: dict[str, ir.Operation] = {}
        for function in (pending := list(every.values())):
            for op in functions.calls(function):
                for attribute, name in walk.symbols(op).items():
                    named.add(name)
                    if name in every and walk.visibility(every[name]) != "private":
                        if name not in copies:
                            copies[name] = self.copy(every[name], op)
                            pending.append(copies[name])
                        op.attributes[attribute] = functions.symbol(copies[name])
        return [function for name, function in every.items() if name in copies or name not in named]

    def _expose_loops(self, roots: Sequence[ir.Operation]) -> None:
        """Expand the ops that are loops in another spelling, so that their tolerances are seen."""
        every = list(functions.reachable(roots))
        calls = [(function, op) for function in every for op in functions.calls(function)]
        for function, op in reversed(calls):
            if op.name in IS_PLAIN_LOOP and IS_PLAIN_LOOP[op.name](function, op):
                _substitute(function, op, EXPANSIONS[op.name](self, op))

    def _finish(self, function: ir.Operation, chosen: Callable[[ir.Operation], bool]) -> None:
        while True:
            self.expand(function)
            if any(marks.REPEATED in op.attributes for op in functions.calls(function)):
                remove_dead_code(function)
            left = [op for op in functions.calls(function) if op.name in COMPOSITES and chosen(op)]
            if not left:
                break
            for op in left:
                if op.name in traits.DERIVATIVE_OPS:
                    _substitute(function, op, self._with_replay(op))
                else:
                    lower(function, op)

        for each in dict.fromkeys(map(functions.callee, invoke.under(function))):
            self._finish(each, chosen)

    def expand(self, function: ir.Operation) -> None:
        """Expand the ops of `diff` in a function, until only composites are left."""
        self._open.add(function)
        while ready := [op for op in functions.calls(function) if self._is_ready(op)]:
            for op in ready:
                _substitute(function, op, EXPANSIONS.get(op.name, Expander.with_tapes)(self, op))
        self._open.remove(function)

    def _is_ready(self, op: ir.Operation) -> bool:
        if op.name not in traits.DERIVATIVE_OPS:
            load_rules([op.name])  # A rewrite may have added the first op of its kind.
            return op.name in EXPANSIONS
        budgets.propagate(op, functions.callee(op))
        return not budgets.is_replayed(op, self.expanded_callee(op))

    def expanded_callee(self, op: ir.Operation) -> ir.Operation:
        callee = functions.callee(op)
        if callee in self._open:
            raise InvalidIR(op, "the callee must have a body, and must not be recursive")
        self.expand(callee)
        return callee

    @staticmethod
    def copy(function: ir.Operation, near: ir.Operation) -> ir.Operation:
        types = walk.types(walk.arguments(walk.body(function)))
        return functions.define(
            near, "copy", types, lambda b, xs: functions.inline(b, function, xs)
        )

    def prepared_callee(
        self,
        op: ir.Operation,
        *,
        checkpoints: bool = False,
        budgets: bool = True,
        limit: int | None = None,
    ) -> ir.Operation:
        """A simplified copy of an op's callee, with only composites in it, ready to transform.

        Checkpoints are inlined unless `checkpoints`. A replayed derivative op is expanded with
        whole tapes if it has no rule for `op`, or if `budgets` is false. Those tapes must fit its
        own budget, or `limit` if `op` is its deferred tangent. In a function that is to be
        differentiated, kinks that cancel are smoothed. Reverse mode also gets wavefronts skewed,
        and large intermediates tiled.
        """
        function = self.copy(self.expanded_callee(op), op)

        def must_go(each: ir.Operation) -> bool:
            if each.name in traits.DERIVATIVE_OPS:
                return not (budgets and can_defer(each, op))
            return each.name == "diff.checkpoint" and not checkpoints

        while going := list(filter(must_go, functions.calls(function))):
            for each in going:
                if each.name in traits.DERIVATIVE_OPS:
                    own = limit if DEFERRED in op.attributes else hard_limit(each)
                    _substitute(function, each, self.with_tapes(each, own))
                else:
                    lower(function, each)
            self.expand(function)
        simplify(function)
        if op.name in traits.DIFFERENTIATING:
            smoothing.smooth(function, walk.integers(op, "wrt"))
        elif op.name == "diff.checkpoint":
            smoothing.smooth(function, range(len(op.operands)))
        if op.name in ("diff.grad", "diff.vjp", "diff.checkpoint"):
            skew(function, registry.resolve(self.target).simd_bytes, guards=True)
            tile_reductions(function, self.choices, is_derived=True)
        return function

    def with_tapes(self, op: ir.Operation, limit: int | None = None) -> ir.Operation:
        """Expand a derivative op into a function that stores whole tapes, and replays nothing.

        It raises if its tapes take more than `limit` bytes.
        """
        is_forward, is_deferred = op.name == "diff.jvp", DEFERRED in op.attributes
        function = self.prepared_callee(
            op, checkpoints=is_forward, budgets=not is_deferred, limit=limit
        )
        limit = limits.limit_of(function) if limit is None else limit
        reverser = Reverse if limit is None else limits.TapesOnly
        own, prepare = budget_of(op), partial(hold_flat_values, function, op)
        memory = own.bytes if limit is None and own is not None else limit
        derive(function, derivative_ops.parse(op), reverser, prepare, memory)
        limits.enforce(function, limit)
        budgets.propagate(op, function)
        return function

    def _with_replay(self, op: ir.Operation) -> ir.Operation:
        """Expand a derivative op into a function that keeps its budget by checkpointing."""
        segment = registry.resolve(self.target).cache_bytes
        function = reversal.derive_replayed(op, self, segment)
        return self.with_tapes(op) if function is None else function


class LowerComposites(Pass):
    """The base of the passes that expand all derivative ops, and then lower some composites."""

    ops: ClassVar[tuple[str, ...]]

    def run(self, module: ir.Operation) -> None:
        require_normal_form(module)
        Expander(module).run(lambda op: op.name in self.ops)
