"""The integers of a function as polynomials, with what is known of their variables.

A variable, or *atom*, stands for a loop's index or for a value that is no polynomial of others. A
choice, an extremum or a quotient is an atom with facts that define it. Equal computations share
one atom. Arithmetic on indices is taken not to wrap around, as the frontend checks. NumPy's
integers may wrap, so their arithmetic is followed only while it looks like that of a subscript.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from mlir import ir

from loopgrad.dtypes import BOOL, I64, INDEX
from loopgrad.ir import control, tensor, traits, walk
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of, info, is_tensor, shape_of
from loopgrad.loops.dependence import solver
from loopgrad.loops.dependence.polynomials import (
    FALSE,
    TRUE,
    Fact,
    Polynomial,
    all_of,
    any_of,
    at_least,
    below,
    constant,
    equal,
    variable,
    within,
)

_REPEATING = (*control.LOOPS, "linalg.generic")
_DEEPEST = 40
"""How many definitions are followed from one value."""
_KEY_DEPTH = 4
_MOST_TERMS, _LARGEST_FACTOR, _LARGEST_DATA_FACTOR = 12, 2**32, 2**8
_EQ, _NE, _LT, _LE, _GT, _GE, _ULT, _ULE = range(8)
_OPPOSITE = {_EQ: _NE, _NE: _EQ, _LT: _GE, _GE: _LT, _LE: _GT, _GT: _LE}


@dataclass
class Atom:
    value: ir.Value | None
    """One of the values that it stands for, if the IR has any."""
    depth: int
    """The depth of the innermost loop or generic in which it may vary."""
    facts: list[Fact] = field(default_factory=list)
    """What holds wherever it has a value."""


def depth_of(op: ir.Operation) -> int:
    """How many loops and generics are around the op's regions, itself included."""
    return sum(each.name in _REPEATING for each in (op, *walk.enclosing(op)))


def _nesting(value: ir.Value) -> int:
    owner = walk.block_of(value).owner.operation
    return 0 if owner.name == "func.func" else depth_of(owner)


def is_integer(value: ir.Value) -> bool:
    described = info(value)
    return described.kind == "scalar" and not described.is_float and described.element != BOOL


def _compared(predicate: int, x: Polynomial, y: Polynomial) -> Fact:
    if predicate == _EQ:
        return equal(x, y)
    if predicate == _NE:
        return any_of(below(x, y), below(y, x))
    if predicate in (_GT, _LE):
        x, y = y, x
    return below(x, y) if predicate in (_LT, _GT) else at_least(x, y)


class Forms:
    """A cache for one function. Make a new one after changing what its values mean."""

    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        self._forms: dict[ir.Value, Polynomial] = {}
        self._shared: dict[Hashable, Polynomial] = {}
        self._steps: dict[ir.Value, Polynomial | None] = {}
        self._pending = 0
        self.assumed: list[Fact] = []
        """What is taken to hold everywhere."""

    # Questions.

    def of(self, x: Index) -> Polynomial:
        """An integer's value. It holds where the integer is defined, and may rely on that place."""
        if isinstance(x, int):
            return constant(x)
        if (found := self._forms.get(x)) is None:
            self._pending += 1
            found = self._derive(x) if self._pending < _DEEPEST else None
            self._pending -= 1
            found = self._forms[x] = found or self._own_atom(x)
        return found

    def linear(self, x: Index | Polynomial) -> tuple[dict[ir.Value, int], int] | None:
        """Values with their factors, and a constant, whose sum it is.

        A value may be an equal one from elsewhere in the function, which need not dominate `x`.
        """
        form, terms = x if isinstance(x, Polynomial) else self.of(x), {}
        for key, factor in form.terms.items():
            if key:
                if len(key) > 1 or (value := self.atoms[key[0]].value) is None:
                    return None
                terms[value] = factor
        return terms, form.offset

    def are_same(self, x: ir.Value, y: ir.Value) -> bool:
        """Whether two scalars of any type are certainly equal."""
        return x == y or self._key(x, _KEY_DEPTH - 1)[0] == self._key(y, _KEY_DEPTH - 1)[0]

    def variation(self, value: ir.Value) -> int:
        """The depth of the innermost loop or generic in which a value of any type may vary."""
        return self._key(value, _KEY_DEPTH - 1)[1]

    def depth(self, form: Polynomial) -> int:
        return max((self.atoms[x].depth for x in form.variables), default=0)

    def is_invariant(self, form: Polynomial, loop: ir.Operation) -> bool:
        """Whether a form from inside a loop is the same throughout one run of it."""
        return self.depth(form) < depth_of(loop)

    def step(self, carried: ir.Value) -> Polynomial | None:
        """What an iteration adds to an integer that it carries, if that is not made from it."""
        self.of(carried)
        return self._steps.get(carried)

    def extent(self, value: ir.Value, axis: int) -> Polynomial:
        while (size := shape_of(value)[axis]) is None:
            op = walk.definer(value)
            if op is not None and op.name == "tensor.empty":
                return self.of(op.operands[shape_of(value)[:axis].count(None)])
            if op is not None and op.name == "tensor.extract_slice":
                return self.of(tensor.window_extents(tensor.window_of(op))[axis])
            if op is None or op.name not in (*tensor.INSERTIONS, "linalg.generic"):
                if (value, axis) not in self._shared:
                    atom = self._shared[value, axis] = self.new_atom(_nesting(value))
                    self._define(atom, at_least(atom, 0))
                return self._shared[value, axis]
            value = op.operands[len(op.operands) - 1 if op.name == "linalg.generic" else 1]
        return constant(size)

    def condition(self, value: ir.Value, holds: bool = True, fuel: int = 6) -> Fact:
        """What follows if a flag has a given truth."""
        op = walk.definer(value)
        if op is None or not fuel:
            return TRUE
        name, given = op.name, walk.operands(op)
        if name == "arith.constant":
            return TRUE if bool(walk.constant(value)) == holds else FALSE
        if name == "arith.cmpi" and is_integer(given[0]):
            predicate, x, y = op.attributes["predicate"].value, *map(self.of, given)
            if predicate in _OPPOSITE:
                return _compared(predicate if holds else _OPPOSITE[predicate], x, y)
            if predicate in (_ULT, _ULE):
                end = y + (predicate == _ULE)
                found = within(x, 0, end) if holds else any_of(below(x, 0), at_least(x, end))
                return any_of(found, below(y, 0))
        if name in ("arith.andi", "arith.ori"):
            parts = (self.condition(x, holds, fuel - 1) for x in given)
            return all_of(*parts) if (name == "arith.andi") == holds else any_of(*parts)
        if name == "arith.xori" and walk.constant(given[1]):
            return self.condition(given[0], not holds, fuel - 1)
        if name == "arith.xori":
            return any_of(
                *(
                    all_of(*map(self.condition, given, (truth, truth != holds), (fuel - 1,) * 2))
                    for truth in (True, False)
                )
            )
        arms = [
            all_of(self.condition(given[0], taken, fuel - 1), self.condition(x, holds, fuel - 1))
            for taken, x in zip((True, False), alternatives(value), strict=False)
        ]
        return any_of(*arms) if arms else TRUE

    def context(self, op: ir.Operation) -> list[Fact]:
        """What holds whenever an op runs, by the loops and branches around it."""
        facts = list(self.assumed)
        for outer in walk.enclosing(op):
            if outer.name == "scf.if":
                facts.append(self.condition(outer.operands[0], op.block == walk.body(outer)))
            elif outer.name == "scf.for":
                for x in self.of(walk.body(outer).arguments[0]).variables:
                    facts += self.atoms[x].facts
            op = outer
        return facts

    def closure(self, facts: Iterable[Fact]) -> list[Fact]:
        """The facts, then those of each atom that they mention, nearest first."""
        found, seen = list(facts), set()
        for fact in found:
            for x in (x for case in fact for each in case for x in each.form.variables):
                if x not in seen:
                    seen.add(x)
                    found += self.atoms[x].facts
        return found

    def is_possible(self, op: ir.Operation, *facts: Fact) -> bool:
        """Whether the facts may all hold when an op runs."""
        return solver.is_possible(self.closure([*facts, *self.context(op)]))

    # Atoms.

    def new_atom(self, depth: int, value: ir.Value | None = None) -> Polynomial:
        self.atoms.append(Atom(value, depth))
        return variable(len(self.atoms) - 1)

    def _own_atom(self, value: ir.Value) -> Polynomial:
        if value not in self._shared:
            self._shared[value] = self.new_atom(_nesting(value), value)
        return self._shared[value]

    def counter(self, depth: int, end: Polynomial) -> Polynomial:
        """A new atom that takes each value from zero to just below `end`."""
        atom = self.new_atom(depth)
        return self._define(atom, within(atom, 0, end))

    def _define(self, atom: Polynomial, *facts: Fact) -> Polynomial:
        known = self.atoms[atom.variables[0]].facts
        known += [fact for fact in facts if fact not in known]
        return atom

    def _key(self, value: ir.Value, fuel: int) -> tuple[Hashable, int]:
        """What two values share only if they are equal, and the depth in which they may vary."""
        if fuel < _KEY_DEPTH and is_integer(value):
            return (self.of(value), value.type), self.depth(self.of(value))
        op = walk.definer(value)
        if not fuel or op is None or is_tensor(value) or len(op.results) > 1:
            return value, _nesting(value)
        if not (traits.is_arithmetic(op.name) or op.name == "tensor.extract"):
            return value, _nesting(value)
        parts = [self._key(x, fuel - 1) for x in walk.operands(op)]
        settings = tuple(op.attributes[name] for name in op.attributes)
        key = op.name, value.type, settings, *(key for key, _ in parts)
        return key, max((depth for _, depth in parts), default=0)

    def _atom_for(self, value: ir.Value) -> tuple[Polynomial, bool]:
        """The atom of a computation, and whether it is new."""
        key, depth = self._key(value, _KEY_DEPTH)
        if is_new := key not in self._shared:
            self._shared[key] = self.new_atom(depth, value)
        return self._shared[key], is_new

    # Definitions.

    def _derive(self, value: ir.Value) -> Polynomial | None:
        op = walk.definer(value)
        if op is None:
            return self._argument(value, value.owner.owner.operation)
        name, given = op.name, walk.operands(op)
        if name == "arith.constant":
            return constant(int(op.attributes["value"].value))
        if name in ("arith.index_cast", "arith.extsi") and is_integer(given[0]):
            if element_of(value).bits >= element_of(given[0]).bits:
                return self.of(given[0])
        if name == "tensor.dim" and (axis := walk.constant(given[1])) is not None:
            form = self.extent(given[0], int(axis))
            for x in form.variables if form.degree == 1 and not form.offset else ():
                if self.atoms[x].value is None and form == variable(x):
                    self.atoms[x].value = value
            return form
        if name == "scf.for":
            return self._total(op, value.result_number)
        if name == "linalg.index":
            return self._position(value, op.parent.operation, op.attributes["dim"].value)
        found = None
        if arms := alternatives(value):
            tests = self.condition(given[0]), self.condition(given[0], False)
            found = self._choice(value, op, tests, [self.of(x) for x in arms])
        elif name.startswith("arith.") and element_of(value) in (INDEX, I64) and len(given) == 2:
            found = self._binary(value, op, *map(self.of, given))
        return found or self._atom_for(value)[0]

    def _binary(
        self, value: ir.Value, op: ir.Operation, x: Polynomial, y: Polynomial
    ) -> Polynomial | None:
        name = op.name.removeprefix("arith.")
        if name in ("addi", "subi", "muli"):
            form = x * y if name == "muli" else x + y if name == "addi" else x - y
            return form if self._is_exact(form, element_of(value) == INDEX) else None
        if name in ("maxsi", "minsi"):
            tests = at_least(x, y), at_least(y, x)
            return self._choice(value, op, tests if name == "maxsi" else tests[::-1], [x, y])
        if name == "andi" and (mask := y.number or 0) > 0 and not mask & (mask + 1):
            return self._division(value, x, y + 1, "floor")[1]
        if name == "shrsi" and 0 < (y.number or 0) < 32:
            return self._division(value, x, constant(1 << y.offset), "floor")[0]
        if name in ("divsi", "divui", "remsi", "remui", "floordivsi"):
            rounding = "floor" if name == "floordivsi" else name[3:]
            return self._division(value, x, y, rounding)[name.startswith("rem")]
        return None

    def _is_exact(self, form: Polynomial, is_checked: bool) -> bool:
        factors = map(abs, form.terms.values())
        if len(form.terms) > _MOST_TERMS or max(factors, default=0) > _LARGEST_FACTOR:
            return False
        if is_checked:
            return form.degree <= 4
        loaded = 0
        for key, factor in form.terms.items():
            atoms = [self.atoms[x] for x in key]
            data = [x for x in atoms if x.value is not None and element_of(x.value) != INDEX]
            if data and abs(factor) > _LARGEST_DATA_FACTOR:
                return False
            loaded += sum(x.depth > 0 for x in data)
        return loaded <= 1 and form.degree <= 3

    def _choice(
        self, value: ir.Value, op: ir.Operation, tests: tuple[Fact, ...], arms: list[Polynomial]
    ) -> Polynomial:
        """One of two forms, each under its test."""
        if arms[0] == arms[1]:
            return arms[0]
        for test, other in zip(tests, arms[::-1], strict=True):
            if test != TRUE and not self.is_possible(op, test):
                return other
        if op.name in ("arith.maxsi", "arith.minsi"):
            for test, arm, other in zip(tests, arms, arms[::-1], strict=True):
                if not self.is_possible(op, test, _compared(_NE, arm, other)):
                    return other
        atom, is_new = self._atom_for(value)
        if is_new:
            cases = (all_of(test, equal(atom, x)) for test, x in zip(tests, arms, strict=True))
            self._define(atom, any_of(*cases))
        return atom

    def _division(
        self, value: ir.Value, x: Polynomial, y: Polynomial, rounding: str
    ) -> tuple[Polynomial, Polynomial]:
        """A quotient and its remainder. `rounding` is "floor", or "si" or "ui" as in arith."""
        depth, key = max(self.depth(x), self.depth(y)), (x, y, rounding)
        if key not in self._shared:
            quotient = self._shared[key] = self.new_atom(depth)
            rest = self._shared[key, "rest"] = self.new_atom(depth)
            exact = equal(x, quotient * y + rest)
            usual = all_of(exact, within(rest, 0, y))
            negative = {"floor": usual, "si": all_of(exact, within(-rest, 0, y)), "ui": TRUE}
            cases = [all_of(at_least(x, 0), at_least(quotient, 0), usual)]
            if y.number is None:  # A periodic subscript seldom goes round more than once.
                cases = [
                    all_of(cases[0], turns)
                    for turns in (equal(quotient, 0), equal(quotient, 1), at_least(x, y * 2))
                ]
            low = TRUE
            if y.number is None and rounding == "si":
                low = at_least(-x, y)
                cases.append(all_of(below(-x, y), below(x, 0), equal(quotient, 0), exact))
            cases += [all_of(below(x, 0), low, negative[rounding]), below(y, 1)]
            fact = any_of(*(c for c in cases if solver.is_possible(self.closure([c]))))
            self._define(quotient, fact)
            self._define(rest, fact)
        found = self._shared[key], self._shared[key, "rest"]
        is_remainder = value.owner.operation.name in ("arith.remsi", "arith.remui", "arith.andi")
        self.atoms[found[is_remainder].variables[0]].value = value
        return found

    def _position(self, value: ir.Value, op: ir.Operation, d: int) -> Polynomial:
        atom, out = self._own_atom(value), op.operands[len(op.operands) - 1]
        limit = below(atom, self.extent(out, d)) if d < len(shape_of(out)) else TRUE
        return self._define(atom, at_least(atom, 0), limit)

    def _argument(self, value: ir.Value, op: ir.Operation) -> Polynomial | None:
        number = value.arg_number
        if op.name == "linalg.generic":
            return None if is_tensor(op.operands[number]) else self.of(op.operands[number])
        if op.name == "scf.for" and not number:
            return self._index(value, op)
        if op.name not in control.LOOPS or element_of(value) not in (INDEX, I64):
            return None
        if op.name == "scf.for":
            return self._carried(value, op, op.operands[number + 2])
        if value.owner == walk.body(op):
            return self._carried(value, op, op.operands[number])
        passed, *values = walk.operands(walk.terminator(walk.body(op)))
        form, atom = self.of(values[number]), self._own_atom(value)
        return self._define(atom, equal(atom, form), self.condition(passed))

    def _index(self, value: ir.Value, loop: ir.Operation) -> Polynomial:
        lower, upper, step = map(self.of, control.controls(loop))
        atom = self._own_atom(value)
        self._define(atom, within(atom, lower, upper))
        if (step.number or 1) > 1:
            self._define(atom, equal(atom, lower + self.new_atom(depth_of(loop)) * step))
        clamp = walk.definer(loop.operands[1], "arith.maxsi")
        if clamp is not None and self.of(clamp.operands[1]) == lower:
            self._define(atom, equal(upper, self.of(clamp.operands[0])))
        return atom

    def _carried(self, value: ir.Value, loop: ir.Operation, init: ir.Value) -> Polynomial:
        first = self.of(init)
        if value in self._forms:  # An outer loop's counter has led here already.
            return self._forms[value]
        known, self._steps[value] = len(self._forms), None
        atom = self._forms[value] = self._own_atom(value)
        following = next_value(value)
        step = None if following is None else self.of(following) - atom
        while len(self._forms) > known:  # These were made without knowing the counter.
            self._forms.popitem()
        if step is None or atom.variables[0] in step.variables:
            return atom
        self._steps[value] = step
        if loop.name == "scf.while":
            return self._while_counter(atom, loop, first, step)
        index, (lower, _, stride) = walk.body(loop).arguments[0], control.controls(loop)
        if self.is_invariant(step, loop) and walk.constant(stride) == 1:
            form = first + step * (self.of(index) - self.of(lower))
            if self._is_exact(form, element_of(value) == INDEX):
                self._define(atom, equal(atom, form))
                return form
        if self.never_falls(value):
            self._define(atom, at_least(atom, first))
        return atom

    def never_falls(self, carried: ir.Value) -> bool:
        """Whether no iteration lowers a Python integer whose `step` is known."""
        step, end = self._steps.get(carried), walk.terminator(carried.owner)
        is_checked = element_of(carried) == INDEX
        return step is not None and is_checked and not self.is_possible(end, below(step, 0))

    def _while_counter(
        self, atom: Polynomial, loop: ir.Operation, first: Polynomial, step: Polynomial
    ) -> Polynomial:
        """Bound a counter by its first value, and by the test that let the last iteration go on."""
        if not step.number:
            return atom
        self._define(atom, at_least((atom - first) * step, 0))
        x, tests = atom.variables[0], [walk.terminator(walk.body(loop)).operands[0]]
        known, self._forms[self.atoms[x].value] = len(self._forms), atom
        for test in tests:
            if (op := walk.definer(test, "arith.andi")) is not None:
                tests += walk.operands(op)
            elif walk.definer(test, "arith.cmpi") and len(fact := self.condition(test)) == 1:
                for form, is_equality in fact[0]:
                    slope, rest = form.divide(x)
                    if slope.number and not is_equality and self.is_invariant(rest, loop):
                        passed = at_least(slope * (atom - step) + rest, 0)
                        self._define(atom, any_of(equal(atom, first), passed))
        while len(self._forms) > known:
            self._forms.popitem()
        return atom

    def _total(self, loop: ir.Operation, number: int) -> Polynomial | None:
        """A counter after its loop."""
        result, first = loop.results[number], self.of(loop.operands[number + 3])
        step = self.step(walk.body(loop).arguments[number + 1])
        lower, upper, stride = map(self.of, control.controls(loop))
        if step is None or not self.is_invariant(step, loop) or stride.number != 1:
            return None
        trips = upper - lower
        if self.is_possible(loop, below(trips, 0)):
            return None
        form = first + step * trips
        return form if self._is_exact(form, element_of(result) == INDEX) else None


def alternatives(value: ir.Value) -> list[ir.Value]:
    """What a select or a branch gives if its condition holds, and if not. Otherwise nothing."""
    op = walk.definer(value)
    if op is not None and op.name == "scf.if":
        return [walk.terminator(block).operands[value.result_number] for block in walk.blocks(op)]
    return walk.operands(op)[1:] if op is not None and op.name == "arith.select" else []


def next_value(carried: ir.Value) -> ir.Value | None:
    """What an argument of a loop's first block will be, as that block sees it."""
    block = carried.owner
    loop, end = block.owner.operation, walk.terminator(block)
    if loop.name == "scf.for":
        return end.operands[carried.arg_number - 1]
    again = walk.body(loop, 1)
    passed = walk.terminator(again).operands[carried.arg_number]
    arguments = walk.arguments(again)
    return end.operands[arguments.index(passed) + 1] if passed in arguments else None
