"""Running the IR of array operations in NumPy, to learn the value of one that has constant inputs.

This is slow, and serves only programs that could not be compiled without that value.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from mlir import ir

from loopgrad.ir import affine, generic, tensor, walk
from loopgrad.ir.types import element_of, is_tensor, shape_of
from loopgrad.ops import ordering

_MOST_STEPS = 300_000
_MOST_POINTS = 20_000_000


class Unknown(Exception):
    """The value needs an op that is not handled here, or too much work, or a check would fail."""


def _unsigned(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *xs: function(*(x if x.dtype == bool else x.view(f"u{x.itemsize}") for x in xs))


def _same(x: Any) -> Any:
    """For a conversion, since each result is converted to its type anyway."""
    return x


_ARITH: dict[str, Callable[..., Any]] = {
    "addf addi": np.add,
    "subf subi": np.subtract,
    "mulf muli": np.multiply,
    "divf": np.divide,
    "negf": np.negative,
    "remf remsi": np.fmod,
    "divsi": lambda x, y: (x - np.fmod(x, y)) // y,
    "floordivsi": np.floor_divide,
    "divui": _unsigned(np.floor_divide),
    "remui": _unsigned(np.remainder),
    "maximumf maxsi": np.maximum,
    "minimumf minsi": np.minimum,
    "maxnumf": np.fmax,
    "minnumf": np.fmin,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "shli": np.left_shift,
    "shrsi": np.right_shift,
    "shrui": _unsigned(np.right_shift),
    "select": np.where,
    "extf truncf sitofp fptosi extsi trunci index_cast": _same,
    "uitofp extui": _unsigned(_same),
}
_PLAIN = "exp exp2 expm1 log log2 log10 log1p sqrt cbrt floor ceil trunc copysign".split()
_ANGULAR = "sin cos tan sinh cosh tanh".split()
_SCALAR: dict[str, Callable[..., Any]] = {
    **{f"arith.{name}": function for names, function in _ARITH.items() for name in names.split()},
    **{f"math.{name}": getattr(np, name) for name in (*_PLAIN, *_ANGULAR)},
    **{f"math.a{name}": getattr(np, f"arc{name}") for name in (*_ANGULAR, "tan2")},
    **dict.fromkeys(("math.absf", "math.absi"), np.abs),
    **dict.fromkeys(("math.powf", "math.ipowi"), np.power),
    "math.roundeven": np.rint,
    "math.erf": np.vectorize(math.erf, [float]),
    "math.erfc": np.vectorize(math.erfc, [float]),
    "tensor.cast": _same,
    "tensor.dim": lambda x, axis: x.shape[axis],
    "tensor.extract": lambda x, *place: x[place],
    "diff.stop_gradient": _same,
}
_ORDERINGS = operator.lt, operator.le, operator.gt, operator.ge
_PREDICATES: dict[str, dict[int, Callable[..., Any]]] = {
    "arith.cmpi": dict(
        enumerate([operator.eq, operator.ne, *_ORDERINGS, *map(_unsigned, _ORDERINGS)])
    ),
    "arith.cmpf": {
        **dict(enumerate([operator.eq, *_ORDERINGS[2:], *_ORDERINGS[:2]], 1)),
        13: operator.ne,
        14: lambda x, y: np.isnan(x) | np.isnan(y),
    },
}
"""By their numbers in MLIR."""
_ORDERING: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("sort", "partition"), lambda x: np.sort(x, stable=True)),
    **dict.fromkeys(("argsort", "argpartition"), lambda x: np.argsort(x, stable=True)),
    "argmax": lambda x: x.argmax(-1),
    "argmin": lambda x: x.argmin(-1),
    "nonzero": np.flatnonzero,
}


def scalar_result(op: ir.Operation, xs: Sequence[Any]) -> Any:
    """That of a scalar op, whose operands are arrays. Raises `Unknown` if it has no rule."""
    if op.name in _PREDICATES:
        return _PREDICATES[op.name][op.attributes["predicate"].value](*xs)
    if op.name not in _SCALAR:
        raise Unknown
    return _SCALAR[op.name](*xs)


def inputs_of(
    values: Sequence[ir.Value], aliases: Callable[[ir.Value], ir.Value | None]
) -> tuple[list[ir.Value], list[ir.Value]]:
    """What some values depend on, each after its own operands; and the unknown block arguments.

    `aliases` may give the value that a block argument stands for.
    """
    order: dict[ir.Value, None] = {}
    unknown, seen, stack = [], set(), [(value, False) for value in values]
    while stack:
        value, is_ready = stack.pop()
        if is_ready:
            order[value] = None
        elif value not in seen:
            seen.add(value)
            op = walk.definer(value)
            alias = aliases(value) if op is None else None
            if op is None and alias is None:
                unknown.append(value)
            needed = walk.reads(op) if op is not None else [] if alias is None else [alias]
            stack += [(value, True), *((each, False) for each in needed)]
    return list(order), unknown


class _Evaluator:
    def __init__(self) -> None:
        self.values: dict[ir.Value, Any] = {}
        self._steps = 0
        self._point: Sequence[Any] = ()
        """In a generic's body, an array of the indices along each dimension."""

    def run(self, op: ir.Operation) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise Unknown
        found = self._results(op, [self.values[x] for x in walk.operands(op)])
        for result, value in zip(walk.results(op), found, strict=True):
            self.values[result] = np.asarray(value).astype(element_of(result).numpy, copy=False)

    def _block(self, block: ir.Block, arguments: Sequence[Any]) -> list[Any]:
        self.values.update(zip(walk.arguments(block), arguments, strict=True))
        *code, end = walk.ops(block)
        for op in code:
            self.run(op)
        return [self.values[x] for x in walk.operands(end)]

    def _results(self, op: ir.Operation, xs: list[Any]) -> Sequence[Any]:
        if op.name in _SCALAR or op.name in _PREDICATES:
            return [scalar_result(op, xs)]
        if op.name == "cf.assert" and xs[0]:
            return []
        if op.name.startswith("scf."):
            return self._control(op, xs)
        return [self._array(op, xs)]

    def _control(self, op: ir.Operation, xs: list[Any]) -> Sequence[Any]:
        if op.name == "scf.if":
            return self._block(walk.body(op, int(not xs[0])), [])
        if op.name == "scf.for":
            carried = xs[3:]
            for index in range(*xs[:3]):
                carried = self._block(walk.body(op), [np.array(index), *carried])
            return carried
        if op.name != "scf.while":
            raise Unknown
        while (passed := self._block(walk.body(op), xs))[0]:
            xs = self._block(walk.body(op, 1), passed[1:])
        return passed[1:]

    def _array(self, op: ir.Operation, xs: list[Any]) -> Any:
        match op.name:
            case "arith.constant":
                data = op.attributes["value"]
                if not is_tensor(op.result):
                    return data.value
                shape = [n or 0 for n in shape_of(op.result)]
                return (
                    np.full(shape, data.get_splat_value().value)
                    if data.is_splat
                    else np.array(data)
                )
            case "arith.bitcast":
                return xs[0].view(element_of(op.result).numpy)
            case "linalg.index":
                return self._point[op.attributes["dim"].value]
            case "linalg.generic":
                return self._generic(op, xs)
            case "diff.foreign" if routine := ordering.routine_of(op):
                keys = xs[0] if routine == "nonzero" else xs[0].view(ordering.key_type_of(op).numpy)
                return _ORDERING[routine](keys)
            case "tensor.empty":
                return np.broadcast_to(np.zeros((), element_of(op.result).numpy), _shape(op, xs))
            case "tensor.collapse_shape":
                groups = tensor.groups_of(op)
                return xs[0].reshape([math.prod(xs[0].shape[k] for k in x) for x in groups])
            case "tensor.expand_shape":
                return xs[0].reshape(_shape(op, xs[1:]))
            case "tensor.extract_slice":
                return xs[0][self._window(op)]
            case "tensor.insert" | "tensor.insert_slice":
                made = xs[1].copy()
                made[tuple(xs[2:]) if op.name == "tensor.insert" else self._window(op)] = xs[0]
                return made
        raise Unknown

    def _window(self, op: ir.Operation) -> tuple[int | slice, ...]:
        def subscript(part: tensor.Range) -> int | slice:
            start, size, step = (
                n if n is None or isinstance(n, int) else int(self.values[n]) for n in part
            )
            assert start is not None and step is not None
            if size is None:
                return start
            stop = start + size * step
            return slice(start, stop if stop >= 0 else None, step)

        return tuple(map(subscript, tensor.window_of(op)))

    def _generic(self, op: ir.Operation, xs: list[Any]) -> Any:
        accesses, out = affine.from_attribute(op.attributes["indexing_maps"]), xs[-1]
        assert accesses is not None
        sizes = {
            e.plain: n
            for x, a in zip(xs, accesses, strict=True)
            for e, n in zip(a, x.shape, strict=True)
        }
        extents = [sizes[d] for d in range(len(op.attributes["iterator_types"]))]
        if math.prod(extents) > _MOST_POINTS:
            raise Unknown
        self._point = point = np.indices(extents, sparse=True)
        elements = [
            x[(*(sum(point[d] * k for d, k in e.terms) + e.offset for e in access), ...)]
            for x, access in zip(xs, accesses, strict=True)
        ]
        axes, block = generic.reduced_dimensions(op), walk.body(op)
        if not axes:
            return np.broadcast_to(self._block(block, elements)[0], extents)
        # The body combines each term with the total, so from a neutral total it gives the terms.
        combiner = walk.ops(block)[-2].name
        elements[-1] = np.array(generic.neutral(generic.KINDS[combiner], element_of(op.result)))
        elements[-1] = elements[-1].astype(out.dtype)
        terms, ufunc = np.broadcast_to(self._block(block, elements)[0], extents), _SCALAR[combiner]
        assert isinstance(ufunc, np.ufunc)
        return ufunc(out, ufunc.reduce(terms, axes, out.dtype, initial=elements[-1]))


def _shape(op: ir.Operation, extents: Sequence[Any]) -> list[int]:
    """Of an op's result, given those of its extents that its type lacks."""
    rest = iter(extents)
    return [int(next(rest)) if n is None else n for n in shape_of(op.result)]


def evaluate(
    order: Sequence[ir.Value], aliases: Callable[[ir.Value], ir.Value | None]
) -> Mapping[ir.Value, Any]:
    """The values that `inputs_of` has listed, if it found no unknown one. Integers are signed."""
    evaluator = _Evaluator()
    with np.errstate(all="ignore"):
        for value in order:
            if (op := walk.definer(value)) is None:
                evaluator.values[value] = evaluator.values[aliases(value)]
            elif value not in evaluator.values:
                try:
                    evaluator.run(op)
                except (IndexError, ValueError) as error:  # The program raises before it gets here.
                    raise Unknown from error
    return evaluator.values
