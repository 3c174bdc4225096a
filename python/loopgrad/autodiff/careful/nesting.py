"""The pass that asks for careful derivatives, and notes what enclosing derivatives vary.

A derivative may treat a value as a constant only if no derivative around it varies that value.
Derivative ops are expanded from the innermost, so this is worked out beforehand.
"""

from __future__ import annotations

from collections.abc import Iterable, Set

from mlir import ir

from loopgrad.autodiff import activity
from loopgrad.autodiff.careful import detection, strong_zeros
from loopgrad.autodiff.composites import load_rules_for
from loopgrad.ir import functions, marks, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import Pass
from loopgrad.ir.traits import Calling
from loopgrad.ir.types import integers_attr
from loopgrad.transforms.normalize import require_normal_form

_VARIED = "diff.varied"
"""On a callee, the arguments that the derivatives around its op vary."""
FIXED_SEEDS = "diff.fixed_seeds"
"""Marks a diff.jvp whose tangents no derivative varies. Where one is zero, its input is fixed."""


def _passes_its_operands(op: ir.Operation) -> bool:
    """Whether a call's first operands are its callee's arguments."""
    return traits.of(op.name).calling in (Calling.DIFFERENTIATED, Calling.DIRECT, Calling.ITERATED)


def is_careful(op: ir.Operation) -> bool:
    return marks.CAREFUL in functions.module_of(op).attributes


def varied(callee: ir.Operation) -> list[int]:
    """The arguments of a derivative op's callee that an enclosing derivative may vary."""
    if _VARIED in callee.attributes:
        return walk.integers(callee, _VARIED)
    return list(range(len(walk.body(callee).arguments)))  # A rule built it: any may vary.


def set_varied(callee: ir.Operation, numbers: Iterable[int]) -> None:
    callee.attributes[_VARIED] = integers_attr(sorted(numbers))


class _Variation:
    """What derivatives vary in each function, found from the outermost call inwards."""

    def __init__(self, every: Iterable[ir.Operation]) -> None:
        self.operands: dict[ir.Operation, set[int]] = {}
        """For each call, the operands that a derivative around it varies."""
        self._arguments: dict[ir.Operation, set[int]] = {}
        for function in every:
            self._visit(function, set())

    def _visit(self, function: ir.Operation, numbers: Set[int]) -> None:
        known = self._arguments.get(function)
        if known is not None and known >= numbers:
            return
        numbers = self._arguments[function] = {*numbers, *(known or ())}
        if not (calls := functions.calls(function)):
            return
        entry = walk.body(function)
        moved = activity.Flow(entry).after(entry.arguments[k] for k in numbers)
        for op in calls:
            own = self.operands[op] = {k for k, x in enumerate(walk.operands(op)) if x in moved}
            calling = traits.of(op.name).calling
            if calling is Calling.DIFFERENTIATED:
                own = own | set(walk.integers(op, "wrt"))
            elif calling is Calling.ITERATED and own:
                own.update(range(len(op.results)))
            for name in walk.symbols(op):
                callee = functions.callee(op, name)
                every = set(range(len(walk.body(callee).arguments)))
                is_aligned = _passes_its_operands(op)
                self._visit(callee, every & own if is_aligned or not own else every)


def _convert_zeros(b: Builder, op: ir.Operation, count: int, moved: Set[int]) -> None:
    """A zero in a fixed cotangent is strong. The program sees no strong zeros among the results."""
    with b.before(op):
        for k in range(count, len(op.operands)):
            convert = strong_zeros.weakened if k in moved else strong_zeros.strengthened
            op.operands[k] = convert(b, op.operands[k])
    for value in walk.results(op)[-len(walk.integers(op, "wrt")) :]:
        users = walk.uses(value)
        with b.after(value):
            b.location = op.location
            plain = strong_zeros.weakened(b, value)
        for user, number in users:
            user.operands[number] = plain


class CarefulDerivatives(Pass):
    """Make `--differentiate` leave out each term that is zero whatever its other factor is.

    That holds for a discarded value, a factor that is a constant zero, and a saturated function.
    Any other 0 * inf stays NaN. The code is several times slower. A NaN derivative is an error
    if the module has a `diff.root` that is marked `diff.undefined`.
    """

    name = "careful-derivatives"

    def run(self, module: ir.Operation) -> None:
        load_rules_for(module)
        require_normal_form(module)
        module.attributes[marks.CAREFUL] = ir.UnitAttr.get()
        detection.refuse_undefined(module)
        every = list(walk.functions(module).values())
        operands, arguments = _Variation(every).operands, dict[ir.Operation, set[int]]()
        for function in every:
            calls = [op for op in functions.calls(function) if _passes_its_operands(op)]
            for op in calls:
                callee = functions.callee(op)
                count = len(walk.body(callee).arguments)
                arguments.setdefault(callee, set()).update(k for k in operands[op] if k < count)
                if op.name == "diff.jvp" and max(operands[op], default=0) < count:
                    op.attributes[FIXED_SEEDS] = ir.UnitAttr.get()
                elif op.name in ("diff.grad", "diff.vjp"):
                    with Builder(walk.body(function), function.location) as b:
                        _convert_zeros(b, op, count, operands[op])
        for callee, numbers in arguments.items():
            set_varied(callee, numbers)
