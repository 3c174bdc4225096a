"""Checking each expression of a program, and of its derivatives, for NaN and overflow.

An expression is the ops of a block that share a location. Only what leaves it is checked, since
library functions compute infinities on the way that they then discard.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import BOOL, INDEX
from loopgrad.errors import NonFiniteError
from loopgrad.ir import affine, control, functions, generic, marks, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import Pass, span_of, structured_functions
from loopgrad.ir.types import info, is_tensor
from loopgrad.transforms.dead_code import remove_dead_code
from loopgrad.transforms.normalize import require_normal_form

_ORDER = "derivative order "
_MOVES = ("arith.constant", "arith.select", "arith.cmpf", "arith.maximumf", "arith.minimumf")
# Whether a custom rule's function runs in the backward pass, by its op and attribute.
_RULES = {("diff.custom_vjp", "pullback"): True, ("diff.custom_jvp", "rule"): False}


def is_checked(op: ir.Operation) -> bool:
    return marks.CHECKS_FINITE in functions.module_of(op).attributes


class Stage(NamedTuple):
    """Which derivative some code computes. It is kept as a name on the code's locations."""

    order: int = 0
    is_backward: bool = False

    def __str__(self) -> str:
        return f"{_ORDER}{self.order}, {'backward' if self.is_backward else 'forward'} pass"

    @staticmethod
    def of(location: ir.Location) -> Stage:
        if not (location.is_a_name() and location.name_str.startswith(_ORDER)):
            return Stage()
        order, direction = location.name_str.removeprefix(_ORDER).split(", ")
        return Stage(int(order), direction.startswith("backward"))

    @staticmethod
    def after(function: ir.Operation, is_backward: bool) -> Stage:
        """The stage of a function's derivative."""
        orders = (Stage.of(op.location).order for op in walk.nested(walk.body(function)))
        return Stage(max(orders) + 1, is_backward)

    def mark(self, location: ir.Location) -> ir.Location:
        """The location for the derivative of an op. A backward op's tangent runs backward too."""
        stage = self._replace(is_backward=self.is_backward or Stage.of(location).is_backward)
        return ir.Location.name(str(stage), _source(location))


def _source(location: ir.Location) -> ir.Location:
    return location.child_loc if Stage.of(location).order else location


def _blocks(block: ir.Block) -> Iterator[ir.Block]:
    yield block
    for op in walk.ops(block):
        if op.name in control.STRUCTURED:
            for inner in walk.blocks(op):
                yield from _blocks(inner)


def _magnitude(b: Builder, value: ir.Value) -> ir.Value:
    """The largest absolute value, or NaN if there is one."""
    if not is_tensor(value):
        return b.value("math.absf", [value])
    sizes = tensor.extents(b, value)
    inputs = [(value, affine.identity(len(sizes)))]
    work = generic.Generic(sizes, inputs, lambda xs, _: _magnitude(b, xs[0]), "max", len(sizes))
    return tensor.extract(b, generic.emit(b, work), [])


def _check(b: Builder, value: ir.Value, inputs: Iterable[ir.Value], stage: Stage) -> None:
    """Fail for a NaN, and for an infinity unless one of the inputs is infinite."""

    def require(condition: ir.Value, problem: str) -> None:
        message = ir.StringAttr.get(f"{NonFiniteError.__name__}: {problem} at {stage}{unrolled}")
        b.op("diff.require", [condition], attributes={"msg": message})

    def look_closer() -> None:
        require(b.compare("eq", largest, largest), "NaN")
        came_in = b.constant(False, BOOL)
        for each in inputs:
            came_in = b.either(came_in, b.compare("eq", _magnitude(b, each), math.inf))
        require(came_in, "an overflow or a division by zero")

    unrolled = b.location.name_str if b.location.is_a_name() else ""
    unrolled = unrolled if unrolled.startswith(", ") else ""
    largest = _magnitude(b, value)
    control.branch(b, b.negate(b.compare("lt", largest, math.inf)), look_closer)


def _check_block(b: Builder, code: list[ir.Operation], order: int) -> None:
    inputs: dict[ir.Value, dict[ir.Value, None]] = {}
    computed: set[ir.Value] = set()
    members = {op for op in code if traits.is_arithmetic(op.name) or op.name == "linalg.generic"}
    for op in code:
        if op not in members or Stage.of(op.location).order != order:
            continue
        steps = walk.ops(walk.body(op))[:-1] if len(op.regions) else [op]
        found: dict[ir.Value, None] = {}
        compared = {x for each in steps if each.name == "arith.cmpf" for x in walk.operands(each)}
        for x in walk.reads(op):
            maker = walk.definer(x)
            if x in inputs and maker is not None and maker.location == op.location:
                found |= inputs[x]
                computed.update([op.result] if x in computed else [])
            elif info(x).is_float and not (x in compared and walk.constant(x) is not None):
                if not (maker is not None and maker.name == "tensor.empty"):
                    found[x] = None
        inputs[op.result] = found
        if any(
            traits.is_arithmetic(each.name)
            and each.name not in _MOVES
            and info(each.result).is_float
            for each in steps
        ):
            computed.add(op.result)
    for value in [x for x in inputs if x in computed and info(x).is_float]:
        place = value.location
        if any(user not in members or user.location != place for user, _ in walk.uses(value)):
            with b.after(value):
                b.location = _source(place)
                _check(b, value, inputs[value], Stage.of(place))


def check_stage(function: ir.Operation, order: int) -> None:
    """Add the checks of the code for one order of derivative."""
    blocks = [walk.ops(block) for block in _blocks(walk.body(function))]
    with Builder(walk.body(function), function.location) as b:
        for code in blocks:
            _check_block(b, code, order)


def _number_iterations(b: Builder, loop: ir.Operation) -> None:
    block, location = walk.body(loop), loop.location
    number = next(iter(walk.arguments(block)), None)
    if loop.name == "scf.while":
        passed = walk.operands(walk.terminator(block))[1:2]
        step = walk.definer(passed[0], "arith.addi") if passed else None
        if step is None or walk.operands(step)[0] != number or b.known(step.operands[1]) != 1:
            number, _ = control.count_trips(b, loop)
    with b.at(ir.InsertionPoint.at_block_begin(block)):
        b.location = location
        b.op("diff.iteration", [b.convert(number, INDEX)])


def _is_own(check: ir.Operation) -> bool:
    return bool(check.attributes["msg"].value.startswith(NonFiniteError.__name__))


def name_iterations(function: ir.Operation, *, last: bool = False) -> None:
    """Add the enclosing loops to the message of each check. `last` erases `diff.iteration`."""
    found: list[tuple[ir.Operation, list[ir.Operation]]] = []
    every: list[ir.Operation] = []

    def visit(block: ir.Block, around: list[ir.Operation]) -> None:
        code = walk.ops(block)
        iterations = [op for op in code if op.name == "diff.iteration"]
        every.extend(iterations)
        around = iterations[:1] + around
        for op in code:
            if op.name == "diff.require" and _is_own(op):
                found.append((op, around))
            for inner in walk.blocks(op) if op.name in control.STRUCTURED else ():
                visit(inner, around)

    visit(walk.body(function), [])
    with Builder(walk.body(function), function.location) as b:
        for op, around in found:
            # A loop with the check's own location is inside a library function.
            iterations = [x for x in around if x.location != op.location][len(op.operands) - 1 :]
            message = op.attributes["msg"].value
            for each in iterations:
                span = span_of(each.location)
                message += marks.in_iteration("{}", span.line if span else None)
            if iterations:
                with b.before(op):
                    operands = [*walk.operands(op), *(each.operands[0] for each in iterations)]
                    b.op(op.name, operands, attributes={"msg": ir.StringAttr.get(message)})
                b.discard(op)
        for mark in every if last else ():
            b.discard(mark)


class CheckFinite(Pass):
    """Make the first NaN or overflow an error, in the module and in the derivatives it is given.

    The error names the line, the iterations, the order of the derivative and its direction. Run
    `--differentiate` next.
    """

    name = "check-finite"

    def run(self, module: ir.Operation) -> None:
        require_normal_form(module)
        module.attributes[marks.CHECKS_FINITE] = ir.UnitAttr.get()
        every = structured_functions(module)
        stages = {
            functions.callee(op, attribute): Stage(1, _RULES[op.name, attribute])
            for function in every
            for op in functions.calls(function)
            for attribute in walk.symbols(op)
            if (op.name, attribute) in _RULES
        }
        for function in every:
            remove_dead_code(function)
            code, stage = list(walk.nested(walk.body(function))), stages.get(function, Stage())
            with Builder(walk.body(function), function.location) as b:
                for op in reversed(code):
                    if op.name in control.LOOPS:
                        _number_iterations(b, op)
                    elif stage.order:
                        op.location = stage.mark(op.location)
            check_stage(function, stage.order)
