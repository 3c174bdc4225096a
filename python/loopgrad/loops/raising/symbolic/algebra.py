"""Building terms in their simplest form, and substituting into them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from loopgrad.dtypes import BOOL, I64, DType
from loopgrad.ir import generic
from loopgrad.loops.raising.symbolic.bounds import Bounds, form, is_affine
from loopgrad.loops.raising.symbolic.terms import Term, conjuncts, in_order, under

# The predicates of `arith.cmpi` and `arith.cmpf`, in the order of their numbers.
INTEGER_PREDICATES = "eq ne slt sle sgt sge ult ule ugt uge".split()
FLOAT_PREDICATES = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true".split()

Rule = Callable[[Term], Term | None]


class Algebra(Bounds):
    def __init__(self) -> None:
        super().__init__()
        self.outermost: Term | None = None
        """The dimension of the nest's first loop. No other ever stands for it."""
        self._reductions: defaultdict[Hashable, list[Term]] = defaultdict(list)

    # Booleans.

    def all(self, conditions: Iterable[Term]) -> Term:
        parts = {part for each in conditions for part in conjuncts(each)}
        if self.false in parts or any(x.op == "not" and x.args[0] in parts for x in parts):
            return self.false
        # Of several comparisons of one sum, only the strictest counts.
        offsets: dict[Term, int] = {}
        for part in in_order(x for x in parts if x.op == "nonneg"):
            parts.remove(part)
            offset = form(part.args[0])[1]
            rest = self.shifted(part.args[0], -offset)
            offsets[rest] = min(offset, offsets.get(rest, offset))
        for rest, offset in offsets.items():
            if offset + offsets.get(self.linear((-1, rest)), -offset) < 0:
                return self.false
            parts.add(self.make("nonneg", [self.shifted(rest, offset)], BOOL))
        if len(parts) < 2:
            return parts.pop() if parts else self.true
        return self.make("and", in_order(parts), BOOL)

    def both(self, *conditions: Term) -> Term:
        return self.all(conditions)

    def either(self, *conditions: Term) -> Term:
        return self.negation(self.all(map(self.negation, conditions)))

    def negation(self, condition: Term) -> Term:
        if condition.op == "const":
            return self.const(not condition.data, BOOL)
        if condition.op == "nonneg":
            return self.make("nonneg", [self.linear((-1, condition.args[0]), offset=-1)], BOOL)
        return condition.args[0] if condition.op == "not" else self.make("not", [condition], BOOL)

    def nonneg(self, term: Term) -> Term:
        """Whether an integer is at least zero."""
        if not self.is_exact(term):
            return self.make("arith.cmpi", [term, self.const(0)], BOOL, "sge")
        if self.holds(term):
            return self.true
        if self.holds(self.linear((-1, term), offset=-1)):
            return self.false
        return self.make("nonneg", [term], BOOL)

    def zero(self, term: Term) -> Term:
        if next(iter(form(term)[0].values()), 0) < 0:
            term = self.linear((-1, term))
        if not self.is_exact(term):
            return self.make("arith.cmpi", [term, self.const(0)], BOOL, "eq")
        sides = self.nonneg(term), self.nonneg(self.linear((-1, term)))
        if any(side.op == "const" for side in sides):
            return self.all(sides)
        return self._known(self.make("zero", [term], BOOL))

    def below(self, index: Term, size: Term) -> Term:
        """Whether `0 <= index < size`."""
        return self.both(self.nonneg(index), self.nonneg(self.minus(size, index, -1)))

    def _known(self, condition: Term) -> Term:
        """A condition, or a constant if the facts decide it."""
        if self.facts:
            if all(part in self.facts for part in conjuncts(condition)):
                return self.true
            if self.negation(condition) in self.facts:
                return self.false
        return condition

    def compare(self, predicate: str, left: Term, right: Term) -> Term:
        """A comparison of integers."""
        if left.op == "arith.select" and all(x.op == "const" for x in (*left.args[1:], right)):
            outcomes = (self.compare(predicate, x, right) for x in left.args[1:])
            return self.select(left.args[0], *outcomes)
        if left.type == BOOL and predicate in ("eq", "ne"):
            same = self.true if left is right else self.select(right, left, self.negation(left))
            return same if predicate == "eq" else self.negation(same)
        if left.type == I64 and predicate == "ult" and left.op == "wrap" and left.args[1] is right:
            index = left.args[0]
            ends = self.plus(index, right), self.minus(right, index, -1)
            return self.all(map(self.nonneg, ends))
        if left.type == I64 and self.is_exact(left, right):
            gap = self.minus(left, right)
            if predicate in ("eq", "ne"):
                return self.zero(gap) if predicate == "eq" else self.negation(self.zero(gap))
            if predicate[0] == "s":
                sign = 1 if predicate[1] == "g" else -1
                return self.nonneg(self.linear((sign, gap), offset=-(predicate[2] == "t")))
            if predicate in ("ult", "ule") and self.holds(right):
                return self.below(left, self.shifted(right, predicate == "ule"))
        return self._known(self.make("arith.cmpi", [left, right], BOOL, predicate))

    def test(self, predicate: str, left: Term, right: Term) -> Term:
        """A comparison of any two numbers. The predicate is "eq", "lt", "le", "gt" or "ge"."""
        if left.type.is_float:
            return self.operation("arith.cmpf", [left, right], BOOL, "o" + predicate)
        return self.compare(predicate if predicate == "eq" else "s" + predicate, left, right)

    def is_number(self, term: Term) -> Term:
        """Whether it is not NaN."""
        return self.test("eq", term, term) if term.type.is_float else self.true

    def select(self, condition: Term, chosen: Term, otherwise: Term) -> Term:
        condition = self._known(condition)
        if condition.op == "const" or chosen is otherwise:
            return chosen if condition.number else otherwise
        if condition.op == "not":
            return self.select(condition.args[0], otherwise, chosen)
        if chosen.op == "arith.select" and chosen.args[0] is condition:
            return self.select(condition, chosen.args[1], otherwise)
        if otherwise.op == "arith.select" and otherwise.args[0] is condition:
            return self.select(condition, chosen, otherwise.args[2])
        if chosen.type == BOOL:
            if otherwise in (self.false, condition):
                return self.both(condition, chosen)
            if chosen in (self.true, condition):
                return self.either(condition, otherwise)
            if chosen is self.false:
                return self.both(self.negation(condition), otherwise)
            if otherwise is self.true:
                return self.either(self.negation(condition), chosen)
        if chosen.type == I64 and (found := self._as_index(condition, chosen, otherwise)):
            return found
        return self.make("arith.select", [condition, chosen, otherwise], chosen.type)

    # Integers.

    def _as_index(self, condition: Term, chosen: Term, index: Term) -> Term | None:
        """Recognize `index + size if index < 0 else index`, as in a subscript or a remainder."""
        size, parts = self.minus(chosen, index), set(conjuncts(condition))
        negative = self.make("nonneg", [self.linear((-1, index), offset=-1)], BOOL)
        if negative not in parts or not size.is_invariant:
            return None
        if not (self.is_exact(size) and self.holds(size)):
            return None
        if index.op == "arith.remsi" and index.args[1] is size:
            if parts <= {negative, self.negation(self.zero(index))}:
                return self.mod(index.args[0], size)
        return self.wrap(index, size) if len(parts) == 1 else None

    def wrap(self, index: Term, size: Term) -> Term:
        is_plain = self.nonneg(index)
        if is_plain.op == "const":
            return index if is_plain.data else self.plus(index, size)
        # An index that starts at a run-time number is all but certain to count from the front.
        if is_affine(index) and any(n > 0 for n in form(self.least(index))[0].values()):
            if self.assume(index):
                return index
        return self.make("wrap", [index, size], I64)

    def mod(self, index: Term, size: Term) -> Term:
        if index.op == size.op == "const":
            return self.const(index.data % size.data)
        if self.below(index, size) is self.true:
            return index
        return self.make("mod", [index, size], I64)

    def extreme(self, kind: str, left: Term, right: Term) -> Term:
        """The "max" or the "min" of two 64-bit integers."""
        if left is right:
            return left
        if self.is_exact(left, right):
            for one, other in ((left, right), (right, left)):
                if self.holds(self.minus(one, other)):
                    return one if kind == "max" else other
        return self.make(f"arith.{kind}si", in_order([left, right]), I64)

    def times(self, left: Term, right: Term) -> Term:
        for one, other in ((left, right), (right, left)):
            if one.op == "const":
                return self.linear((one.data, other))
        return self.make("arith.muli", in_order([left, right]), I64)

    def divide(self, term: Term, divisor: int) -> tuple[Term, Term]:
        """The quotient and the remainder of an integer that is not negative."""
        parts, offset = form(term)
        whole = ((n // divisor, x) for x, n in parts.items() if n % divisor == 0)
        quotient, size = self.linear(*whole, offset=offset // divisor), self.const(divisor)
        rest = self.linear((1, term), (-divisor, quotient))
        if self.below(rest, size) is self.true:
            return quotient, rest
        return self._divided("arith.divui", term, size), self._divided("arith.remui", term, size)

    def _divided(self, name: str, x: Term, y: Term) -> Term:
        """A division or a remainder. A divisor that is made safe by a selection is taken as is."""
        if y.op == "arith.select" and y.is_invariant and y.args[1].number == 1:
            if y.args[0] is self.compare("ule", self.shifted(y.args[2], 1), y.args[1]):
                y = y.args[2] if self.assume(self.shifted(y.args[2], -1)) else y
        is_plain = self.is_exact(x, y) and self.holds(x)
        if is_plain and self.holds(self.shifted(y, -1)):
            if name.startswith("arith.rem"):
                return self.mod(x, y)
            if name in ("arith.divui", "arith.divsi") and x.op == y.op == "const":
                return self.const(x.data // y.data)
        return self.make(name, [x, y], I64)

    # Any op.

    def operation(self, name: str, args: Sequence[Term], type_: DType, data: Any = None) -> Term:
        """A scalar op of MLIR. `data` is a comparison's predicate."""
        short = name.removeprefix("arith.")
        if short == "select":
            return self.select(*args)
        if short == "cmpi":
            return self.compare(data, *args)
        if type_ == BOOL and short in ("andi", "ori"):
            return (self.both if short == "andi" else self.either)(*args)
        if type_ == BOOL and short == "xori":
            one, other = sorted(args, key=lambda x: x.op != "const")
            return self.select(one, self.negation(other), other)
        if type_ == I64:
            if short in ("index_cast", "index_castui") and args[0].type == I64:
                return args[0]
            if short in ("index_cast", "index_castui"):
                name = "arith.extsi" if short == "index_cast" else "arith.extui"
            if short in ("addi", "subi"):
                return (self.plus if short == "addi" else self.minus)(args[0], args[1])
            if short == "muli":
                return self.times(*args)
            if short in ("maxsi", "minsi"):
                return self.extreme(short[:3], *args)
            if short in ("divsi", "divui", "remsi", "remui"):
                return self._divided(name, *args)
            if name == "arith.extui" and args[0].type == BOOL:
                return self.select(args[0], self.const(1), self.const(0))
        elif short in ("index_cast", "index_castui"):
            name = "arith.trunci"
        if short == "addf":  # A sum starts from zero by itself.
            for one, other in (args, args[::-1]):
                if one.number == 0 and other.op == "reduce" and other.data == "add":
                    return other
        made = self.make(name, args, type_, data)
        return self._known(made) if type_ == BOOL else made

    def neutral(self, kind: str, type_: DType) -> Term:
        return self.const(generic.neutral(kind, type_), type_)

    def combine(self, kind: str, left: Term, right: Term) -> Term:
        return self.operation(generic.combiner(kind, left.type), [left, right], left.type)

    def reduce(self, kind: str, dims: Sequence[Term], mask: Term, term: Term) -> Term:
        neutral = self.neutral(kind, term.type)
        while term.op == "arith.select" and neutral in term.args[1:]:
            condition, chosen, otherwise = term.args
            is_first = otherwise is neutral
            mask = self.both(mask, condition if is_first else self.negation(condition))
            term = chosen if is_first else otherwise
        if not dims or mask is self.false or term is neutral:
            return self.select(mask, term, neutral)
        made = self.make("reduce", [mask, term], term.type, kind, dims)
        return made if self.outermost in dims else self._first_alike(made)

    def _first_alike(self, total: Term) -> Term:
        """The first reduction that differs from this one only in the names of its dimensions."""
        shape = total.data, total.dims, total.depth, *(d.extent for d in total.bound)
        alike = self._reductions[shape]
        for other in alike:
            names = dict(zip(total.bound, other.bound, strict=True))
            if all(x.op == y.op for x, y in zip(total.args, other.args, strict=True)):
                if tuple(self.substitute(x, names) for x in total.args) == other.args:
                    return other
        alike.append(total)
        return total

    def read(self, source: Term, indices: Sequence[Term]) -> Term:
        is_fixed = source.op == "outer" and source.type == I64
        is_fixed = is_fixed and all(map(self._is_surely_below, indices, source.args))
        return self.make("load" if is_fixed else "read", [source, *indices], source.type)

    def _is_surely_below(self, index: Term, size: Term) -> bool:
        """Whether an invariant is in bounds, even where nothing that is assumed holds."""
        if not (index.is_invariant and size.op == "const"):
            return False
        low, high = self.span(index)
        return low >= 0 and high < size.data and self._unbounded.isdisjoint(under([index]))

    # Rewriting.

    def rebuilt(self, term: Term, args: Sequence[Term]) -> Term:
        """A term like another, with other arguments."""
        op = term.op
        if op == "linear":
            return self.linear(*zip(term.data[0], args, strict=True), offset=term.data[1])
        if op == "reduce" and len(args) == 2:
            return self.reduce(term.data, term.bound, *args)
        if op in ("read", "load", "reduce", "table", "outer", "initial"):
            return self.make(op, args, term.type, term.data, term.bound)
        builders: dict[str, Callable[..., Term]] = {
            "and": self.both,
            "not": self.negation,
            "nonneg": self.nonneg,
            "zero": self.zero,
            "wrap": self.wrap,
            "mod": self.mod,
        }
        if op in builders:
            return builders[op](*args)
        return self.operation(op, args, term.type, term.data)

    def rewriter(
        self, rule: Rule, touches: Callable[[Term], object] = bool
    ) -> Callable[[Term], Term]:
        """A function that applies a rule to the terms that it `touches`, from the leaves up.

        The rule sees a term whose arguments are rewritten, and gives None to keep it.
        """
        done: dict[Term, Term] = {}

        def rewrite(term: Term) -> Term:
            if term not in done:
                new = term
                if touches(term):
                    args = tuple(map(rewrite, term.args))
                    new = term if args == term.args else self.rebuilt(term, args)
                    new = rule(new) or new
                done[term] = new
            return done[term]

        return rewrite

    def substitute(self, term: Term, values: Mapping[Term, Term]) -> Term:
        """A term with others in place of some of its dimensions, all at once."""
        values = {d: x for d, x in values.items() if d is not x}
        done: dict[Term, Term] = dict(values)

        def visit(term: Term) -> Term:
            if term not in done and not term.dims.isdisjoint(values):
                if not values.keys().isdisjoint(term.bound):
                    free = {d: x for d, x in values.items() if d not in term.bound}
                    return done.setdefault(term, self.substitute(term, free))
                is_taken = any(not x.dims.isdisjoint(term.bound) for x in values.values())
                model = self._renamed(term) if is_taken else term
                done[term] = self.rebuilt(model, [*map(visit, model.args)])
            return done.get(term, term)

        return visit(term)

    def _renamed(self, term: Term) -> Term:
        """The same reduction or table, over new dimensions."""
        names = {d: self.dim(d.extent) for d in term.bound}
        args = [self.substitute(x, names) for x in term.args]
        return self.make(term.op, args, term.type, term.data, list(names.values()))
