"""Terms: the formulas that a nest computes, as a graph in which equal formulas are one object."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from loopgrad.dtypes import BOOL, I64, DType
from loopgrad.ir.builder import Number

# A larger body gains little from one kernel, and the code that walks a term is recursive.
_MOST_TERMS, _MOST_DEPTH = 12_000, 120
_NOTHING: frozenset[Term] = frozenset()


class Refusal(Exception):
    """The nest stays as it is. The message says why, in words for the user."""


class Term:
    """A scalar, or a tensor that terms read. `op` is the name of a scalar op of MLIR, or one of:

    | `op` | `args` | `data` | Meaning |
    |---|---|---|---|
    | `const` | | The number | |
    | `outer` | Its extents | An IR value | A scalar or a tensor from outside the nest |
    | `initial` | Its extents | Its number | What the outermost loop carries, before it starts |
    | `hole` | | | What an open loop carries, at the start of an iteration |
    | `dim` | | The extent | The index of a loop or of an array's axis, from zero |
    | `linear` | Integers | Factors, offset | Their weighted sum |
    | `nonneg`, `zero` | An integer | | A comparison with zero |
    | `and`, `not` | Booleans | | |
    | `wrap` | Index, size | | The index, plus the size if it is negative |
    | `mod` | Index, size | | Python's `%`, by a positive size |
    | `read` | Tensor, indices | | An element, or any number if there is none |
    | `load` | Tensor, indices | | An integer that can be read ahead of the nest |
    | `table` | A term | | The tensor of its values at all points of `bound` |
    | `reduce` | Mask, term | The kind | Its values at the points of `bound` where the mask holds |
    | `signed` | A float, a boolean | | The float, as -0.0 if the boolean holds: see `zeros` |

    A plan may give a `reduce` a second form: see `products` and `zeros`.
    An `index` is an `i64` here. Every term can be evaluated at every point without trapping.
    """

    __slots__ = (
        *("op", "args", "data", "type", "bound", "serial"),
        *("dims", "holes", "depth", "is_data"),
    )

    def __init__(
        self,
        op: str,
        args: tuple[Term, ...],
        data: Any,
        type_: DType,
        bound: tuple[Term, ...],
        serial: int,
    ) -> None:
        self.op, self.args, self.data, self.type = op, args, data, type_
        self.bound = bound
        """The dimensions that it ranges over."""
        self.serial = serial
        """The order of creation, in which a term follows its arguments."""
        self.dims: frozenset[Term] = frozenset([self]) if op == "dim" else _NOTHING
        """The dimensions that it varies with."""
        self.holes: frozenset[Term] = frozenset([self]) if op == "hole" else _NOTHING
        self.depth: int = 0
        self.is_data: bool = op in ("read", "reduce", "hole", "initial")
        """Whether it depends on more than positions and scalars from outside."""
        for each in args:
            self.dims |= each.dims
            self.holes |= each.holes
            self.depth = max(self.depth, each.depth + 1)
            self.is_data |= each.is_data
        self.dims = self.dims.difference(bound)

    @property
    def is_invariant(self) -> bool:
        """Whether it is known before the nest starts."""
        return not (self.dims or self.is_data)

    @property
    def number(self) -> Any:
        """The value of a constant, and None for any other term."""
        return self.data if self.op == "const" else None

    @property
    def extent(self) -> Term:
        assert self.op == "dim"
        extent: Term = self.data
        return extent

    def __repr__(self) -> str:
        if self.op == "const" or not self.args:
            return repr(self.data) if self.op == "const" else f"{self.op}{self.serial}"
        parts = [*self.bound, *([] if self.data is None else [self.data]), *self.args]
        return f"{self.op}({', '.join(map(repr, parts))})"


def in_order(terms: Iterable[Term]) -> list[Term]:
    """Sorted by creation. For dimensions, that is from the outermost loop inwards."""
    return sorted(terms, key=lambda term: term.serial)


def under(roots: Iterable[Term], enters: Callable[[Term], object] = bool) -> list[Term]:
    """Some terms and those that they are made of, each after its arguments.

    The arguments of a term are left out if `enters` is false for it.
    """
    seen = set(roots)
    pending = list(seen)
    while pending:
        term = pending.pop()
        if enters(term):
            new = set(term.args) - seen
            seen |= new
            pending += new
    return in_order(seen)


def conjuncts(condition: Term) -> Sequence[Term]:
    if condition.op == "and":
        return condition.args
    return () if condition.number is True else (condition,)


class Pool:
    """Makes terms as they are asked for, without simplifying them."""

    def __init__(self) -> None:
        self._terms: dict[Hashable, Term] = {}
        self.true, self.false = self.const(True, BOOL), self.const(False, BOOL)

    def _add(self, key: Hashable, *fields: Any) -> Term:
        term = Term(*fields, len(self._terms))  # type: ignore[call-arg]
        if term.serial > _MOST_TERMS or term.depth > _MOST_DEPTH:
            raise Refusal("its body is too long for one kernel")
        self._terms[term if key is None else key] = term
        return term

    def make(
        self,
        op: str,
        args: Sequence[Term],
        type_: DType,
        data: Hashable = None,
        bound: Sequence[Term] = (),
    ) -> Term:
        fields = op, tuple(args), data, type_, tuple(bound)
        return self._terms.get(fields) or self._add(fields, *fields)

    def fresh(self, op: str, type_: DType, data: object = None) -> Term:
        """A leaf that is distinct from all others."""
        return self._add(None, op, (), data, type_, ())

    def const(self, number: Number, type_: DType = I64) -> Term:
        number = float(number) if type_.is_float else bool(number) if type_.is_bool else int(number)
        key = repr(number), type_  # The text tells 0.0 from -0.0, and lets NaN equal itself.
        return self._terms.get(key) or self._add(key, "const", (), number, type_, ())

    def dim(self, extent: Term) -> Term:
        return self.fresh("dim", I64, extent)
