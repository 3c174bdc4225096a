"""Derivatives taken inside a trace. Each is a derivative op on an outlined function."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mlir import ir

from loopgrad import staging
from loopgrad.errors import CompileError
from loopgrad.frontend.tracer import abstract_values
from loopgrad.frontend.tracer.abstract_values import AbstractArray, AbstractScalar
from loopgrad.frontend.tracer.complex_values import (
    flags_in,
    require_complex,
    require_stays_real,
    set_flags,
)
from loopgrad.frontend.tracer.dispatch import traces
from loopgrad.frontend.tracer.outlining import (
    Outlined,
    aval_of,
    flatten,
    outline,
    seeds_for,
    unflatten,
)
from loopgrad.frontend.tracer.trace import current, prefer_static
from loopgrad.frontend.tracer.values import Array, origins_of
from loopgrad.frontend.transforms import conjugation, object_arguments
from loopgrad.frontend.transforms.argnums import Chosen
from loopgrad.frontend.transforms.object_effects import ObjectEffects
from loopgrad.frontend.transforms.tangents import tangent_of
from loopgrad.ir import marks, tensor, walk
from loopgrad.ir.diff import derivative_ops, output
from loopgrad.ir.types import info, integer_attr, shape_of
from loopgrad.support import trees


def outline_floats(
    function: Any,
    call: Callable[[Any, Any], Any],
    inputs: Any,
    others: Any,
    has_aux: bool,
    effects: ObjectEffects | None = None,
) -> Outlined:
    """Outline `call`, which calls the user's `function`, to differentiate it by `inputs`."""
    inputs, constants = object_arguments.split(inputs)

    def with_constants(floats: Any, rest: Any) -> Any:
        return call(object_arguments.joined(floats, rest[1]), rest[0])

    values = flatten(aval_of(inputs, "an argument to differentiate by"), inputs)
    if not values or not all(info(value).is_differentiable for value in values):
        # A sparse matrix's indices are no longer among its arrays once they are constants.
        arrays = (x for x in trees.leaves(inputs) if isinstance(x, Array) and x.origins)
        prefer_static(origins_of(*arrays))
        raise CompileError(
            "an argument to differentiate by must hold floating-point numbers, and nothing else",
            "pass floats such as `1.0` and float arrays, alone or in tuples, named tuples, lists, "
            "dicts and objects; or choose other arguments with `argnums`",
        )
    others = others, constants, object_arguments.owners_of(function)
    role = "a function that is differentiated"
    return outline(
        with_constants,
        inputs,
        others,
        role=role,
        has_aux=has_aux,
        may_draw=True,
        effects=effects,
        keeps_real=True,
    )


def _derivative_op(
    outlined: Outlined, name: str, seeds: Sequence[ir.Value], memory: int | None = None
) -> tuple[Any, list[ir.Value]]:
    """Emit a derivative op. Returns the function's output, and the derivatives."""
    wanted = derivative_ops.DerivativeOp(
        name, outlined.function, outlined.operands, range(outlined.count), outlined.floats, seeds
    )
    options = {} if memory is None else {"memory": integer_attr(memory)}
    results, derivatives = wanted.emit(current().b, options)
    if name != "diff.vjp":  # That repeats the run which made its pullback.
        outlined.advance(results)
    return outlined.rebuild(results), derivatives


@traces(staging.Gradient)
def _gradient(program: staging.Gradient, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    chosen = Chosen(program.argnums, args, kwargs)
    call = functools.partial(chosen.call, program.function)
    outlined = outline_floats(
        program.function, call, chosen.values, chosen.others, program.has_aux, ObjectEffects()
    )
    aval = outlined.output_aval.parts[0]
    is_scalar = isinstance(aval, AbstractScalar) or (
        isinstance(aval, AbstractArray) and not aval.shape
    )
    if program.holomorphic:
        require_complex(outlined.inputs, "`holomorphic=True`")
        conjugation.check_holomorphic(outlined.input_aval, aval)
    if is_scalar and any(conjugation.imaginary(aval)):
        if not program.holomorphic:
            raise CompileError(
                "grad needs a function that returns a real scalar, not a complex one",
                "return `.real` or `abs(...)` of it, or pass `holomorphic=True` if that holds",
            )
        outlined = dataclasses.replace(outlined, floats=[0])  # Its real part decides the rest.
    if not is_scalar or outlined.floats != [0]:
        shown = "None" if outlined.output[0] is None else abstract_values.show(aval)
        raise CompileError(
            f"grad needs a function that returns a floating-point scalar, not {shown}",
            "reduce it with `np.sum`, use `has_aux=True` for further results, or use `lg.vjp`",
        )
    (value, aux), found = _derivative_op(outlined, "diff.grad", [], program.memory)
    gradient = chosen.arrange(
        outlined.as_inputs(conjugation.conjugated(outlined.input_aval, found))
    )
    if program.with_value:
        return (value, aux) if program.has_aux else value, gradient
    return (gradient, aux) if program.has_aux else gradient


def _outline_all(program: staging.Jvp | staging.Vjp, primals: Any) -> Outlined:
    outlined = outline_floats(
        program.function,
        lambda xs, _: current().call(program.function, xs, {}),
        tuple(primals),
        (),
        program.has_aux,
        ObjectEffects() if isinstance(program, staging.Jvp) else None,  # A pullback runs it again.
    )
    if not outlined.floats:
        raise CompileError(
            "the function has no floating-point result to differentiate",
            "return a float or a float array",
        )
    return outlined


@traces(staging.Jvp)
def _jvp(program: staging.Jvp, args: Sequence[Any], _: dict[str, Any]) -> Any:
    primals, tangents = args
    outlined = _outline_all(program, primals)
    if any(flag is not None for flag in flags_in(primals)):
        trees.map_leaves(require_stays_real, tuple(primals), tuple(tangents))
    seeds = seeds_for(tuple(tangents), tuple(primals), "tangent")
    (value, aux), found = _derivative_op(outlined, "diff.jvp", seeds)
    tangent = tangent_of(outlined.output_aval.parts[0], value, found)
    return (value, tangent, aux) if program.has_aux else (value, tangent)


@dataclass
class Pullback:
    _outlined: Outlined
    _value: Any
    _memory: int | None
    _shown = "a pullback"

    def __call__(self, cotangent: Any) -> Any:
        outlined = self._outlined
        seeds = seeds_for(cotangent, self._value, "cotangent")
        seeds = conjugation.conjugated(outlined.output_aval.parts[0], seeds)
        _, found = _derivative_op(outlined, "diff.vjp", seeds, self._memory)
        return outlined.as_inputs(conjugation.conjugated(outlined.input_aval, found))


@traces(staging.Vjp)
def _vjp(program: staging.Vjp, primals: Sequence[Any], _: dict[str, Any]) -> Any:
    outlined = _outline_all(program, primals)
    again = replace(outlined, function=output.silenced(outlined.function))
    first = again if program.is_repeated else outlined
    results = current().b.inline(walk.body(first.function), outlined.operands)
    outlined.advance(results)
    value, aux = outlined.rebuild(results)
    pullback = Pullback(again, outlined.rebuild(results)[0], program.memory)
    return (value, pullback, aux) if program.has_aux else (value, pullback)


@traces(staging.StopGradient)
def _stop_gradient(program: staging.StopGradient, args: Sequence[Any], _: dict[str, Any]) -> Any:
    (value,) = args
    b, aval = current().b, aval_of(value, "the argument of stop_gradient")
    values = flatten(aval, value)
    stopped = [
        b.value("diff.stop_gradient", [x]) if info(x).is_differentiable else x for x in values
    ]
    b.extents.update(
        (y, tensor.extents(b, x))
        for x, y in zip(values, stopped, strict=True)
        if None in shape_of(x)
    )
    return set_flags(unflatten(aval, value, stopped), flags_in(value))


@traces(staging.CheckFinite)
def _check_finite(program: staging.CheckFinite, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    current().module.attributes[marks.CHECKS_FINITE] = ir.UnitAttr.get()
    return current().call(program.function, args, kwargs)
