"""The trees of values that go into a custom rule, and the checks of those that come out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from mlir import ir

from loopgrad import dtypes, staging
from loopgrad.dtypes import kind_of
from loopgrad.errors import CompileError
from loopgrad.frontend.library.native import materialize
from loopgrad.frontend.tracer import abstract_values, constants, merged_values
from loopgrad.frontend.tracer.abstract_values import AbstractArray, AbstractScalar
from loopgrad.frontend.tracer.complex_values import is_complex, split
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.objects import as_tree
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Array, dtype_of, is_scalar, new_array, python_type
from loopgrad.ir import generic, tensor
from loopgrad.ir.index import Index, static
from loopgrad.ops import elementwise
from loopgrad.support import trees


def _is_tree(value: Any) -> bool:
    is_data = not isinstance(value, staging.Program) and not merged_values.tensor_list_of(value)
    return trees.is_container(value) and is_data


def _is_number(leaf: Any) -> bool:
    return isinstance(leaf, Array) or is_scalar(leaf)


def is_differentiable(leaf: Any) -> bool:
    return _is_number(leaf) and dtypes.is_differentiable(dtype_of(leaf))


def map_tree(function: Callable[[Any], Any], value: Any) -> Any:
    """A new tree, with `function` of each leaf."""
    if isinstance(value, list | dict):
        current().look_at(value)
    value = as_tree(value)
    if not _is_tree(value):
        return (
            current().register(list(value))
            if merged_values.tensor_list_of(value)
            else function(value)
        )
    keys = trees.keys(value)
    made = trees.build(type(value), keys, [map_tree(function, value[key]) for key in keys])
    return current().register(made)


def with_plain_lists(value: Any) -> Any:
    """A copy of a tree in which each tensor list of known length is an ordinary list."""
    if (tensors := merged_values.tensor_list_of(value)) and isinstance(tensors.count, int):
        return current().register(list(materialize(value)))
    if not _is_tree(value):
        return value
    keys = trees.keys(materialize(value))
    return current().register(
        trees.build(type(value), keys, [with_plain_lists(value[k]) for k in keys])
    )


def _copy(leaf: Any) -> Any:
    return leaf.snapshot() if isinstance(leaf, Array) else leaf


def copied(value: Any) -> Any:
    return map_tree(_copy, value)


def floats_of(value: Any) -> tuple[Any, ...]:
    if _is_tree(value):
        return tuple(leaf for key in trees.keys(value) for leaf in floats_of(value[key]))
    return (value,) if is_differentiable(value) else ()


def with_floats(value: Any, floats: Iterable[Any]) -> Any:
    """A copy of a tree, with other floating-point leaves."""
    source = iter(floats)
    return map_tree(lambda leaf: next(source) if is_differentiable(leaf) else _copy(leaf), value)


def as_derivative(model: Any, floats: Iterable[Any]) -> Any:
    """A tangent or cotangent of a tree: zero for an integer leaf, and None for a non-number."""
    source = iter(floats)

    def of(leaf: Any) -> Any:
        if is_differentiable(leaf):
            return next(source)
        if isinstance(leaf, Array):
            return new_array(generic.zeros_like(current().b, leaf.read()), leaf.element)
        return 0 if is_scalar(leaf) else None

    return map_tree(of, model)


def shown(value: Any) -> str:
    return (
        "None"
        if value is None
        else abstract_values.show(abstract_values.abstract(value, keep_plain=False))
    )


def _pairs(given: Any, model: Any, what: str) -> Iterator[tuple[Any, Any, str]]:
    """For each leaf of `model`: the corresponding part of `given`, the leaf, and its name."""
    if not _is_tree(model):
        yield given, model, what
        return
    keys = trees.keys(model)
    if given is not None:
        given = materialize(given, what)
        if not _is_tree(given) or set(trees.keys(given)) != set(keys):
            raise CompileError(
                f"{what} is {shown(given)}, but must be {shown(model)}",
                "use the same tuples, lists and dicts",
            )
    for key in keys:
        yield from _pairs(None if given is None else given[key], model[key], f"{what}[{key!r}]")


def _checked(given: Any, like: Any, extents: Iterable[Index | None], what: str) -> ir.Value:
    """Check `given`, and convert it to the type of `like`. An extent of None matches any."""
    b, aval, wanted = current().b, abstract_values.abstract(like), list(extents)
    assert isinstance(aval, AbstractScalar | AbstractArray)
    if not _is_number(given := materialize(given, what)):
        raise CompileError(
            f"{what} is {shown(given)}, but must be {shown(like)}", "return a number or an array"
        )
    found, dtype = getattr(given, "extents", []), aval.element.numpy
    shapes = map(elementwise.show_shape, (found, wanted))
    problem = "{} has shape {}, but must have {}".format(what, *shapes)
    pairs = [(m, n) for m, n in zip(found, wanted, strict=False) if n is not None]
    if len(found) != len(wanted) or any(m != n and None not in static([m, n]) for m, n in pairs):
        raise CompileError(problem, "sum over the axes that were broadcast, or broadcast it")
    for pair in pairs:
        elementwise.agree(b, pair, problem)
    # A Python number has no precision of its own.
    yields = (python_type(given) or python_type(like)) and dtype_of(given).kind == dtype.kind
    if dtype_of(given) != dtype and not (yields or (python_type(given) and kind_of(dtype) == "f")):
        raise CompileError(
            f"{what} has type {dtype_of(given)}, but must have {dtype}",
            f"convert it with `.astype(np.{dtype})`",
        )
    value = to_ir(given, aval.element)
    return (
        tensor.cast(b, value, aval.shape) if isinstance(aval, AbstractArray) and wanted else value
    )


def _checked_parts(given: Any, like: Any, extents: list[Any], what: str) -> list[ir.Value]:
    """As `_checked`, with a value for each part if `like` is complex."""
    given = materialize(given, what)
    if is_complex(given) and not is_complex(like):
        raise CompileError(f"{what} is complex, but must be real", "return `.real` of it")
    if not (is_complex(like) and _is_number(given)):
        return [_checked(given, like, extents, what)]
    return [_checked(part, like.real, extents, what) for part in split(given)]


def checked_value(given: Any, model: Any, what: str) -> list[ir.Value]:
    """Check a rule's primal value against `model`, the function's own. Returns its IR values."""
    found = []
    for leaf, like, place in _pairs(with_plain_lists(given), model, what):
        if _is_number(like):
            found += _checked_parts(leaf, like, [*static(getattr(like, "extents", []))], place)
        elif not constants.is_plain(like):
            raise CompileError(
                "a function with a custom rule must return a value of fixed structure",
                "stack a list into an array, and do not return None on some paths only",
            )
    return found


def checked_derivative(given: Any, model: Any, what: str) -> list[ir.Value | None]:
    """Check a rule's derivative. Returns an IR value or None for each float that `model` holds."""
    found: list[ir.Value | None] = []
    for leaf, like, place in _pairs(with_plain_lists(given), model, what):
        if is_differentiable(like) and leaf is None:
            found += [None] * (1 + is_complex(like))
        elif is_differentiable(like):
            found += _checked_parts(leaf, like, getattr(like, "extents", []), place)
    return found
