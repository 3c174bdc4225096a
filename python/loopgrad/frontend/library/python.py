"""Python's builtins and its math module, on traced values."""

from __future__ import annotations

import copy
import functools
import math
import operator
import types
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from mlir import ir

from loopgrad.dtypes import F64, INDEX, DType, is_float
from loopgrad.errors import CompileError
from loopgrad.frontend.control import generators, lists, prelude, union_dispatch
from loopgrad.frontend.control.branches import branch
from loopgrad.frontend.control.instances import Attributes, Instance, is_model, kind_for
from loopgrad.frontend.control.iterables import IndexedIterable, as_indexed
from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.control.references import for_each_object
from loopgrad.frontend.library.native import materialize
from loopgrad.frontend.syntax.frames import Closure, Partial
from loopgrad.frontend.tracer import abstract_values, merged_values, scalars, unions
from loopgrad.frontend.tracer.complex_values import ComplexScalar, has_real_type
from loopgrad.frontend.tracer.conversions import to_index, to_ir, truth
from loopgrad.frontend.tracer.dispatch import FUNCTIONS, implements
from loopgrad.frontend.tracer.objects import Reference
from loopgrad.frontend.tracer.storage import Stateful
from loopgrad.frontend.tracer.text import Text
from loopgrad.frontend.tracer.trace import MAX_UNROLL, Limitation, current, natively, prefer_static
from loopgrad.frontend.tracer.values import (
    Array,
    Scalar,
    Traced,
    Union,
    from_index,
    is_scalar,
    origins_of,
    python_scalar,
    python_type,
)
from loopgrad.ir.builder import Builder
from loopgrad.ops import scalar
from loopgrad.support import trees
from loopgrad.support.attributes import is_plain_class

# `min` and `max` of this many numbers need no loop.
_FEW = 256
_EXACT_POWERS = 22  # The largest power of ten that a float64 holds exactly.


def when_traced(*originals: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """As `implements`, but a call with constant arguments goes to the original."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        def dispatch(original: Any, *args: Any, **kwargs: Any) -> Any:
            traced = any(isinstance(value, Traced) for value in (*args, *kwargs.values()))
            return function(*args, **kwargs) if traced else natively(original, *args, **kwargs)

        FUNCTIONS.update({each: functools.partial(dispatch, each) for each in originals})
        return function

    return register


def _number(value: Any, element: DType = F64) -> ir.Value:
    if not is_scalar(value) and not (isinstance(value, Array) and not value.extents):
        raise CompileError("this needs a scalar", "use NumPy's function of the same name on arrays")
    return to_ir(value, element)


def _traced_by(function: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: current().call(function, args, kwargs)


FUNCTIONS[any] = _traced_by(prelude.any_)
FUNCTIONS[all] = _traced_by(prelude.all_)
FUNCTIONS[math.prod] = _traced_by(prelude.prod)
FUNCTIONS[functools.reduce] = _traced_by(prelude.reduce)
FUNCTIONS[operator.attrgetter] = _traced_by(prelude.attribute_getter)
FUNCTIONS[operator.methodcaller] = _traced_by(prelude.method_caller)
FUNCTIONS[set] = frozenset


@implements(sum)
def _sum(iterable: Any, /, start: Any = 0) -> Any:
    b = current().b
    if isinstance(iterable, GrownList) and is_scalar(start) and iterable.holds_arrays:
        problem = "the sum of no arrays is a scalar; write `sum(items, np.zeros(shape))`"
        b.check(b.index.compare("gt", iterable.length, 0), ValueError, Limitation(problem))
        iterable, start = iterable[1:], start + iterable[0]
    return current().call(prelude.sum_, (iterable, start), {})


@implements(len)
def _len(value: Any) -> Any:
    if isinstance(value, GrownList):
        return from_index(value.length)
    if isinstance(value, IndexedIterable) and not value.is_iterator:
        return from_index(value.length, value.origins)
    return value.shape[0] if isinstance(value, Array) and value.extents else len(value)


@implements(list)
def _list(iterable: Any = ()) -> Any:
    if isinstance(iterable, GrownList):
        return iterable.copy()
    if isinstance(iterable, range):
        lists.check_length(len(iterable))
    if not isinstance(iterable, IndexedIterable | Array | Attributes | Reference):
        return list(iterable)
    indexed = iterable if isinstance(iterable, IndexedIterable) else as_indexed(iterable)
    is_long = (
        indexed.length > MAX_UNROLL if isinstance(indexed.length, int) else not indexed.origins
    )
    needs_loop = is_long or not indexed.is_regular
    return current().call(prelude.list_, (indexed,), {}) if needs_loop else list(indexed)


def _refuse_nan(has_nan: Any) -> None:
    problem = Limitation("a NaN has no place in a sorted list")
    current().b.check(current().b.negate(truth(has_nan)), ValueError, problem)


def _sorted_grown(items: GrownList, key: Any, reverse: bool) -> Any:
    call = current().call
    keys = call(prelude.keys_of, (items.target, key), {})
    numbers = call(np.array, (keys,), {})
    if numbers.ndim != 1 or numbers.element.is_complex:
        raise CompileError(
            "a list that a run-time loop or branch builds can be sorted only by real numbers",
            "give a `key` that returns one number",
        )
    _refuse_nan((numbers != numbers).any())
    return call(prelude.in_order, (items.target, keys, reverse), {})


@implements(sorted)
def _sorted(iterable: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    if is_model(iterable):
        iterable = materialize(iterable.read("_items"))
    if isinstance(iterable, GrownList) and not isinstance(iterable.length, int):
        return _sorted_grown(iterable, key, bool(reverse))
    items = list(iterable)
    keys = items if key is None else [current().call(key, (item,), {}) for item in items]
    if len(items) > 1 and all(map(is_scalar, keys)) and any(isinstance(x, Traced) for x in keys):
        if not any(is_float(x.dtype) for x in keys if isinstance(x, Traced)):
            prefer_static(origins_of(*keys))  # They may give a shape.
        has_nan = functools.reduce(operator.or_, (each != each for each in keys))
        _refuse_nan(has_nan)
        return current().call(prelude.in_order, (tuple(items), tuple(keys), bool(reverse)), {})
    return [items[k] for k in sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)]


@implements(iter)
def _iter(iterable: Any, /) -> IndexedIterable:
    if isinstance(iterable, IndexedIterable) and iterable.is_iterator:
        return iterable
    return replace(as_indexed(iterable), is_iterator=True)


@implements(next)
def _next(iterator: Any, /, *default: Any) -> Any:
    found = generators.step(iterator)
    return current().call(prelude.found_or, (found, *default), {})


def _blank_copy(value: Any) -> Any:
    if not is_plain_class(value.real_class) or hasattr(value.real_class, "__setstate__"):
        raise CompileError(f"{value._shown} cannot be copied", "copy the arrays that it holds")
    return kind_for(value.real_class)()


@implements(copy.copy)
def _copy(value: Any) -> Any:
    if isinstance(value, Array | list | dict | GrownList):
        return value.copy()
    if isinstance(value, Reference):
        return for_each_object(value, _copy)
    if isinstance(value, Stateful):
        return value.duplicate(deep=False)
    if not isinstance(value, Attributes):
        return value
    if (made := current().special_method(value, "copy")) is NotImplemented:
        made = _blank_copy(value)
        for name, part in value.contents().items():
            made.write(name, part)
    return made


@implements(copy.deepcopy)
def _deepcopy(value: Any) -> Any:
    copies: dict[int, Any] = {}

    def visit(part: Any) -> Any:
        if isinstance(part, Reference):
            return for_each_object(part, _deepcopy)
        if id(part) not in copies:
            used = materialize(part)
            if isinstance(used, Attributes):
                copy_object(used)
            elif isinstance(used, Stateful):
                copies[id(part)] = used.duplicate(deep=True)
            elif trees.is_container(used):
                keys = trees.keys(used)
                copies[id(part)] = trees.build(type(used), keys, [visit(used[k]) for k in keys])
            else:
                copies[id(part)] = _copy(used)
            return copies.setdefault(id(part), copies.get(id(used)))
        return copies[id(part)]

    def copy_object(original: Attributes) -> None:
        if hasattr(original.real_class, "__deepcopy__"):
            raise CompileError("`__deepcopy__` is not supported", "write a method that copies")
        made = copies[id(original)] = _blank_copy(original)
        for name, part in original.contents().items():
            made.write(name, current().register(visit(part), (made.slot.key, name)))

    return visit(value)


@when_traced(bool)
def _bool(value: Any) -> Any:
    return python_scalar(truth(value), origins_of(value))


@when_traced(float)
def _float(value: Any) -> Any:
    return python_scalar(_number(value), origins_of(value))


@when_traced(complex)
def _complex(*args: Any, **kwargs: Any) -> Any:
    from loopgrad.frontend.library.complex_numbers.python import to_complex

    return to_complex(*args, **kwargs)


def _rounded(rounding: str | None, original: Any = int) -> Callable[[Any], Any]:
    def convert(value: Any) -> Any:
        if isinstance(value, Union):
            return union_dispatch.for_each_case(FUNCTIONS[original], [value])
        if not is_float(value.dtype):
            return from_index(to_index(value), value.origins)
        return scalars.to_integer(_number(value), value.origins, rounding)

    return convert


when_traced(int, math.trunc)(_rounded(None))
when_traced(math.floor)(_rounded("floor", math.floor))
when_traced(math.ceil)(_rounded("ceil", math.ceil))
when_traced(abs)(operator.abs)
when_traced(pow)(operator.pow)
when_traced(math.gcd)(_traced_by(prelude.gcd))
when_traced(divmod)(lambda x, y: (x // y, x % y))


@when_traced(round)
def _round(value: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _rounded("roundeven", round)(value)
    if isinstance(value, Union):
        return union_dispatch.for_each_case(lambda case: FUNCTIONS[round](case, ndigits), [value])
    digits, kind = operator.index(ndigits), python_type(value)
    if not isinstance(value, Scalar):
        if isinstance(value, Traced):
            raise TypeError("type numpy.ndarray doesn't define __round__ method")
        return round(value, digits)
    if kind is None:
        return current().call(np.round, (value, digits), {})
    if not 0 <= digits <= _EXACT_POWERS:
        raise CompileError(
            f"`round` of Python's own numbers takes 0 to {_EXACT_POWERS} digits", "use `np.round`"
        )
    if kind is not float:
        return FUNCTIONS[int](value)
    return python_scalar(_decimal(current().b, value.value, 10.0**digits), value.origins)


def _decimal(b: Builder, x: ir.Value, scale: float) -> ir.Value:
    """Python rounds the exact product, so a tie in the rounded one is decided by its error."""
    product = b.arith("mulf", x, scale)
    error = b.value("math.fma", [x, b.like(scale, x), b.value("arith.negf", [product])])
    nearest = b.value("math.roundeven", [product])
    is_tie = b.compare("eq", scalar.absolute(b, b.arith("subf", product, nearest)), 0.5)
    below, above = (b.value(name, [product]) for name in ("math.floor", "math.ceil"))
    nearest = b.select(b.both(is_tie, b.compare("lt", error, 0)), below, nearest)
    nearest = b.select(b.both(is_tie, b.compare("gt", error, 0)), above, nearest)
    has_fraction = b.compare("lt", scalar.absolute(b, product), 2.0**53)
    unchanged = b.value("diff.stop_gradient", [x])
    return b.select(has_fraction, b.arith("divf", nearest, scale), unchanged)


def _better(best: Any, item: Any, largest: bool) -> Any:
    """The `max` or `min` of two numbers. On a tie, Python keeps the earlier one."""
    if not (isinstance(best, Traced) or isinstance(item, Traced)) or best is item:
        return best if best is item else (max if largest else min)(best, item)
    b, aval = current().b, abstract_values.widen(merged_values.SAME, best, item)
    if not isinstance(aval, abstract_values.AbstractScalar):
        return current().call(prelude.extreme, ((best, item), largest, None), {})
    if isinstance(aval, abstract_values.AbstractUnion):
        is_better = truth(item > best if largest else item < best)
        return unions.select(aval, is_better, item, best, origins_of(best, item))
    old, new = (to_ir(x, aval.element) for x in (best, item))
    if aval.element == INDEX:
        return from_index(
            (b.index.max if largest else b.index.min)(old, new), origins_of(best, item)
        )
    wins = scalar.ufunc("greater" if largest else "less", aval.element)(b, new, old)
    return Scalar(b.select(wins, new, old), aval.element, aval.weak, origins_of(best, item))


def _extreme(largest: bool, *args: Any, key: Any = None, **options: Any) -> Any:
    items = args[0] if len(args) == 1 else args
    is_few = isinstance(items, list | tuple) and 0 < len(items) <= _FEW
    if key is None and is_few and all(map(is_scalar, items)):
        return functools.reduce(lambda best, item: _better(best, item, largest), items)
    found = current().call(prelude.extreme, (items, largest, key), {})
    problem = f"{'max' if largest else 'min'}() of an empty sequence"
    if found is None:
        return options["default"] if "default" in options else current().fail(ValueError, problem)
    if not isinstance(found, merged_values.Optional):
        return found
    if "default" in options:
        return branch(found.present, None, [lambda: found.value, lambda: options["default"]])
    current().b.check(found.present, ValueError, problem)
    return found.value


FUNCTIONS[max] = functools.partial(_extreme, True)
FUNCTIONS[min] = functools.partial(_extreme, False)


def _stand_in(value: Any) -> Any:
    """A real object of the type that a traced one has when it is not compiled."""
    if isinstance(value, Array):
        return np.empty(0)
    if isinstance(value, Closure):
        return value.original
    if isinstance(value, IndexedIterable):
        return iter(()) if value.is_iterator else range(0)
    if isinstance(value, Scalar):
        return (python_type(value) or value.dtype.type)(0)
    if isinstance(value, Instance):
        return value.stand_in
    if isinstance(value, Text):
        return ""
    return [] if isinstance(value, GrownList) else getattr(value, "_real", value)


_MAY_STAND_FOR: dict[type, tuple[type, ...]] = {
    Partial: (functools.partial, types.MethodType),
    frozenset: (set, frozenset),
    IndexedIterable: (types.GeneratorType, zip, map, enumerate, reversed, type(iter(()))),
}


def _kind_of(value: Any) -> type:
    return range if isinstance(value, IndexedIterable) and not value.is_iterator else type(value)


def _by_type(question: Callable[[Any], Any], value: Any) -> Any:
    """Ask something of a value in a branch for each type that it may have."""
    if isinstance(value, ComplexScalar) and value.real_flag is not None:
        arms = [lambda: question(value.real), lambda: question(value)]
        return branch(has_real_type(value).value, None, arms)
    return union_dispatch.for_each_case(question, [value])


@implements(isinstance)
def _isinstance(value: Any, kinds: Any) -> Any:
    if isinstance(value, merged_values.Optional):
        arms = [lambda: _isinstance(value.value, kinds), lambda: isinstance(None, kinds)]
        return branch(value.present, None, arms)
    if isinstance(value, Union):
        return union_dispatch.any_case(value, lambda case: isinstance(_stand_in(case), kinds))
    if isinstance(value, ComplexScalar) and value.real_flag is not None:
        return _by_type(lambda each: isinstance(_stand_in(each), kinds), value)
    answers = {
        issubclass(each, kinds) for each in _MAY_STAND_FOR.get(_kind_of(materialize(value)), ())
    }
    if len(answers) > 1:
        raise CompileError(
            "compiled code does not keep the exact class of a set, an iterator or a method",
            "test for a class of `collections.abc`, or with `callable`",
        )
    return answers.pop() if answers else isinstance(_stand_in(materialize(value)), kinds)


FUNCTIONS[callable] = lambda value: callable(_stand_in(value))
FUNCTIONS[type] = lambda value: _by_type(lambda x: type(_stand_in(x)), value)
FUNCTIONS[np.isscalar] = lambda value: np.isscalar(_stand_in(value))


# The math module.

_Domain = Callable[[Builder, ir.Value], ir.Value]


def _outside(predicate: str, bound: float, *, magnitude: bool = False) -> _Domain:
    return lambda b, x: b.compare(predicate, scalar.absolute(b, x) if magnitude else x, bound)


_EXCLUDED: dict[str, _Domain | None] = {
    **dict.fromkeys(("log", "log2", "log10"), _outside("le", 0)),
    **dict.fromkeys(("sin", "cos", "tan"), scalar.isinf),
    **dict.fromkeys(("asin", "acos"), _outside("gt", 1, magnitude=True)),
    "sqrt": _outside("lt", 0),
    "log1p": _outside("le", -1),
    "acosh": _outside("lt", 1),
    "atanh": _outside("ge", 1, magnitude=True),
    **dict.fromkeys("exp exp2 expm1 sinh cosh tanh atan atan2 asinh erf erfc cbrt fabs".split()),
    **dict.fromkeys("copysign degrees radians isnan isinf isfinite".split()),
}
"""The functions that NumPy has too, each with the arguments that are a domain error."""
_OVERFLOWING = ("exp", "exp2", "expm1", "sinh", "cosh")


def _math(name: str, *args: Any) -> Any:
    b, values = current().b, [_number(value) for value in args]
    if name == "log" and len(args) == 2:
        return scalars.binary("truediv", *(FUNCTIONS[math.log](value) for value in args))
    getattr(math, name)(*[1.0 if name == "acosh" else 0.5] * len(args))  # Checks the arity.
    if excluded := _EXCLUDED[name]:
        b.check(b.negate(excluded(b, values[0])), ValueError, "math domain error")
    result = scalar.ufunc(name if name in scalar.UFUNCS else f"arc{name[1:]}", F64)(b, *values)
    if name in _OVERFLOWING:
        scalars.check_range(b, result, *values)
    return python_scalar(result, origins_of(*args))


for _name in _EXCLUDED:
    when_traced(getattr(math, _name))(functools.partial(_math, _name))


@when_traced(math.pow)
def _pow(x: Any, y: Any) -> Any:
    result = scalars.float_power(current().b, _number(x), _number(y), at_zero=ValueError)
    return python_scalar(result, origins_of(x, y))


@when_traced(math.fmod)
def _fmod(x: Any, y: Any) -> Any:
    b, left, right = current().b, _number(x), _number(y)
    undefined = b.either(scalar.isinf(b, left), b.compare("eq", right, 0))
    has_nan = b.either(scalar.isnan(b, left), scalar.isnan(b, right))
    b.check(b.either(has_nan, b.negate(undefined)), ValueError, "math domain error")
    return python_scalar(scalar.fmod(b, left, right), origins_of(x, y))


@when_traced(math.hypot)
def _hypot(*sides: Any) -> Any:
    b = current().b
    first, *rest = map(_number, sides)
    result = functools.reduce(functools.partial(scalar.hypot, b), rest or [b.like(0, first)], first)
    return python_scalar(result, origins_of(*sides))


@when_traced(math.isclose)
def _isclose(x: Any, y: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    x, y = FUNCTIONS[float](x), FUNCTIONS[float](y)
    gap = abs(x - y)
    near = (gap <= rel_tol * abs(x)) | (gap <= rel_tol * abs(y)) | (gap <= abs_tol)
    return (x == y) | (near & (gap < math.inf))
