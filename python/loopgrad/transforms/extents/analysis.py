"""Which run-time extents and indices of a function are equal, or differ by a constant.

Each is a linear form in *atoms*, about which nothing more is known. The analysis is optimistic, as
sparse conditional constant propagation is: a loop is taken to keep a value's form until its body
shows otherwise. Forms also pass through tapes, and through stacks of indices.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.ir import control, interface, tensor, walk
from loopgrad.ir.index import HIGHEST, LOWEST, Index, Range, fits, mixed, product_range
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import info


class Atom(NamedTuple):
    """An index, or an extent of an array."""

    value: ir.Value
    axis: int | None = None


class Form(NamedTuple):
    """A sum that wraps around as `index` does."""

    terms: frozenset[tuple[Atom, int]]
    constant: int = 0


class _Unknown(enum.Enum):
    UNSET = "a part of a tape or a stack that nothing has been stored in"
    VARIED = "it differs from one path, iteration or element to another"


UNSET, VARIED = _Unknown
_Fact = Form | _Unknown
_Facts = tuple[_Fact, ...]
"""For an array or a tape's entries, each extent. Then for all that holds indices, their form."""


def _of_atom(atom: Atom) -> Form:
    return Form(frozenset([(atom, 1)]))


def _number(constant: int) -> Form:
    return Form(frozenset(), constant)


def combined(*weighted: tuple[int, Form]) -> Form:
    terms: dict[Atom, int] = {}
    for weight, form in weighted:
        for atom, factor in form.terms:
            terms[atom] = terms.get(atom, 0) + weight * factor
    constant = sum(weight * form.constant for weight, form in weighted)
    return Form(frozenset(term for term in terms.items() if term[1]), constant)


def _meet(one: _Fact, other: _Fact) -> _Fact:
    return other if one is UNSET else one if other is UNSET or one == other else VARIED


def _is_followed(value: ir.Value) -> bool:
    described = info(value)
    return described.kind != "budget" and (described.element == INDEX or not described.is_static)


class Extents:
    """The analysis of one function, on tensors or on buffers. It does not see later changes."""

    def __init__(self, function: ir.Operation) -> None:
        self._facts: dict[ir.Value, _Facts] = {}
        self._numbers: dict[ir.Value, int] = {}
        self._ranges: dict[Atom, Range] = {}
        self._varied: set[tuple[ir.Value, int]] = set()
        """The facts of carried values that have been refuted. So a nest is not walked 2ⁿ times."""
        entry = walk.body(function)
        for least, most, places in interface.symbols(function):
            atoms = [Atom(entry.arguments[number], axis) for number, axis in places]
            self._ranges[atoms[0]] = least, most
            for value, axis in atoms:
                facts = list(self._of(value))
                facts[axis or 0] = _of_atom(atoms[0])
                self._facts[value] = tuple(facts)
        self._visit(entry)

    def form(self, index: Index) -> Form:
        found = _number(index) if isinstance(index, int) else self._of(index)[0]
        assert isinstance(found, Form)
        return found

    def extent(self, array: ir.Value, axis: int) -> Form:
        found = self._of(array)[axis]
        assert isinstance(found, Form)
        return found

    def is_symbol(self, atom: Atom) -> bool:
        return atom in self._ranges

    def number(self, atom: Atom) -> tuple[int, int]:
        """A key that orders atoms alike in every process."""
        return self._numbers[atom.value], atom.axis or 0

    def range(self, form: Form) -> Range:
        """In unbounded integers."""
        spans = [
            product_range((n, n), self._ranges.get(atom, (LOWEST, HIGHEST)))
            for atom, n in form.terms
        ]
        low, high = (form.constant + sum(span[k] for span in spans) for k in (0, 1))
        return low, high

    def gap(self, left: ir.Value, right: ir.Value) -> Range | None:
        """The range of the difference of two indices, unless one of them may have wrapped."""
        x, y = self.form(left), self.form(right)
        if x == y or (fits(self.range(x)) and fits(self.range(y))):
            return self.range(combined((1, x), (-1, y)))
        return None

    def _of(self, value: ir.Value) -> _Facts:
        if value not in self._facts:
            self._set(value, ())
        return self._facts[value]

    def _set(self, value: ir.Value, known: Sequence[_Fact]) -> None:
        """Record the first facts of a value. Where there is no form, it is an atom itself."""
        described, given, facts = info(value), iter(known), []
        is_tape = described.kind == "tape"
        for axis, size in enumerate(described.shape):
            fact = next(given, VARIED)
            if size is not None:
                fact = _number(size)
            facts.append(fact if is_tape or type(fact) is Form else _of_atom(Atom(value, axis)))
        if described.element == INDEX:
            fact = next(given, VARIED)
            is_atom = described.kind == "scalar" and type(fact) is not Form
            facts.append(_of_atom(Atom(value)) if is_atom else fact)
        self._facts[value] = tuple(facts)
        self._numbers.setdefault(value, len(self._numbers))

    def _visit(self, block: ir.Block) -> None:
        for op in walk.ops(block):
            if (name := op.name) in control.STRUCTURED:
                self._visit_structure(op)
            elif any(map(_is_followed, results := walk.results(op))):
                for value, known in zip(results, self._transfer(name, op), strict=False):
                    self._set(value, known)

    def _forms(self, indices: Iterable[Index]) -> list[_Fact]:
        return [*map(self.form, indices)]

    def _arithmetic(self, name: str, left: ir.Value, right: ir.Value) -> _Fact:
        x, y = self.form(left), self.form(right)
        if name in ("arith.addi", "arith.subi"):
            return combined((1, x), (1 if name == "arith.addi" else -1, y))
        if name == "arith.muli":
            factor, other = (y, x) if x.terms else (x, y)
            return VARIED if factor.terms else combined((factor.constant, other))
        if (gap := self.gap(left, right)) is None or gap[0] < 0 < gap[1]:
            return VARIED
        return x if (gap[0] >= 0) == (name == "arith.maxsi") else y

    def _transfer(self, name: str, op: ir.Operation) -> list[Sequence[_Fact]]:
        """What is known of the first results of an op that is not a loop or a branch."""
        given, made = walk.operands(op), op.results[0]
        match name.partition(".")[2] if name.startswith(("tensor.", "memref.")) else name:
            case "arith.constant" if (known := walk.constant(made)) is not None:
                return [[_number(int(known))]]
            case "arith.addi" | "arith.subi" | "arith.muli" | "arith.maxsi" | "arith.minsi":
                return [[self._arithmetic(name, *given)]]
            case "dim" if (axis := walk.constant(given[1])) is not None:
                return [[self._of(given[0])[int(axis)]]]
            case "empty" | "alloc":
                content = [UNSET] if name == "tensor.empty" else []
                return [[*self._forms(mixed(info(made).shape, given)), *content]]
            case "expand_shape":
                return [self._forms(mixed(info(made).shape, given[1:]))]
            case "extract_slice" | "subview":
                return [self._forms(tensor.window_extents(tensor.window_of(op)))]
            case "extract":
                return [self._of(given[0])[-1:]]
            case "insert" if info(made).element == INDEX:
                *sizes, stored = self._of(given[1])
                return [[*sizes, _meet(stored, self.form(given[0]))]]
            case "insert" | "insert_slice":
                return [self._of(given[1])[: len(info(made).shape)]]
            case "cast" | "diff.stop_gradient":
                return [self._of(given[0])[: len(info(made).shape)]]
            case "linalg.generic":
                return [self._of(given[-1])[: len(info(made).shape)]]
            case "sched.kernel":
                work = kernel.parse(op)
                return [
                    self._forms(work.extents[x.plain or 0] for x in how) for _, how in work.outputs
                ]
            case "diff.tape":
                return [[UNSET] * (len(info(made).shape) + 1)]
            case "diff.push":
                return [[*map(_meet, self._of(given[0]), self._of(given[1]))]]
            case "diff.pop":
                return [self._of(given[0])] * 2
        return [()] * len(op.results)

    def _visit_structure(self, op: ir.Operation) -> None:
        carries = [x for x in control.carries(op) if _is_followed(x.targets[0])]
        blocks, visited = walk.blocks(op), {op.block}
        merged: dict[ir.Value, _Facts] = {}

        def passes(fact: _Fact) -> bool:
            terms = fact.terms if isinstance(fact, Form) else ()
            return not any(walk.is_inside(atom.value, op) for atom, _ in terms)

        def merge() -> bool:
            before = dict(merged)
            for carry in carries:
                key = carry.targets[0]
                for source, number in carry.sources:
                    if source.block in visited:
                        new = [
                            x if passes(x) else VARIED for x in self._of(source.operands[number])
                        ]
                        merged[key] = tuple(map(_meet, merged.get(key, new), new))
                if key in merged:
                    self._varied.update((key, k) for k, x in enumerate(merged[key]) if x is VARIED)
                    merged[key] = tuple(
                        VARIED if (key, k) in self._varied else x for k, x in enumerate(merged[key])
                    )
                    for target in carry.targets:
                        self._set(target, merged[key])
            return any(merged[key] != facts for key, facts in before.items())

        merge()
        is_changing = True
        while is_changing:
            is_changing = False
            for block in blocks:
                self._visit(block)
                visited.add(block)
                is_changing |= merge() and op.name != "scf.if"
