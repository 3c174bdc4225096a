"""An operation as a primitive of JAX. Compiled XLA code reaches it through a callback."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from loopgrad.api.interop.operations import Operation, Spec, fill, split
from loopgrad.dtypes import is_differentiable


@dataclass(eq=False)
class _Call:
    operation: Operation
    template: Any
    linearizes: tuple[Operation, Sequence[int]] | None = None
    """For a `jvp`: its operation, and the arrays whose tangents come last."""
    result: Any = None
    """The result's template, once the call has been made or traced."""

    def bind(self, arrays: Sequence[Any]) -> list[Any]:
        return list(_PRIMITIVE.bind(*arrays, call=self))

    def __repr__(self) -> str:
        return "<loopgrad>"


def _run(call: _Call, *given: Any) -> list[Any]:
    call.result, found = call.operation.run(call.template, [*map(np.asarray, given)])
    # Unless 64-bit types are enabled, JAX takes none.
    return [np.asarray(x, jax.dtypes.canonicalize_dtype(x.dtype)) for x in found]


def _evaluate(*given: Any, call: _Call) -> list[Any]:
    return [*map(jnp.asarray, _run(call, *given))]


def _infer(*given: Any, call: _Call) -> list[Any]:
    specs = [Spec(x.shape, x.dtype) for x in given]
    call.result, found = call.operation.infer(call.template, specs)
    return [jax.core.ShapedArray(x.shape, jax.dtypes.canonicalize_dtype(x.dtype)) for x in found]


def _lower(context: Any, *given: Any, call: _Call) -> Any:
    def run(*arrays: Any) -> list[Any]:  # Its thread may not have the caller's `enable_x64`.
        _, found = call.operation.run(call.template, [*map(np.asarray, arrays)])
        return [np.asarray(x, like.dtype) for x, like in zip(found, shapes, strict=True)]

    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in context.avals_out]
    callback = functools.partial(jax.pure_callback, run, shapes)
    return mlir.lower_fun(callback, multiple_results=True)(context, *given)


def _jvp(given: Sequence[Any], tangents: Sequence[Any], *, call: _Call) -> Any:
    results = call.bind(given)
    floats = [k for k, x in enumerate(results) if is_differentiable(x.dtype)]
    wrt = [
        k
        for k, x in enumerate(tangents)
        if type(x) is not ad.Zero and jax.typeof(x).dtype != jax.dtypes.float0
    ]
    found = {}
    if wrt and floats:
        linear = _Call(call.operation.jvp(wrt), call.template, (call.operation, wrt))
        found = dict(zip(floats, linear.bind([*given, *(tangents[k] for k in wrt)]), strict=True))
    zeros = (ad.Zero(jax.typeof(x).to_tangent_aval()) for x in results)
    return results, [found.get(k, zero) for k, zero in enumerate(zeros)]


def _transpose(cotangents: Sequence[Any], *given: Any, call: _Call) -> list[Any]:
    """The call is linear in its undefined arrays, so its transpose is its pullback at any point."""
    linear = [k for k, x in enumerate(given) if ad.is_undefined_primal(x)]
    seeds = [*map(ad.instantiate_zeros, cotangents)]
    operation, wrt = call.linearizes or (call.operation, ())
    count = len(given) - len(wrt)
    if wrt and min(linear) >= count:  # Plain reverse mode, which needs no forward-mode rule.
        operation, point = operation.vjp([wrt[k - count] for k in linear], count), given[:count]
    else:
        operation = call.operation.vjp(linear, len(given))
        point = tuple(
            jnp.zeros(x.aval.shape, x.aval.dtype) if k in linear else x for k, x in enumerate(given)
        )
    found = _Call(operation, call.template).bind([*point, *seeds])
    return [*map(dict(zip(linear, found, strict=True)).get, range(len(given)))]


def _batch(given: Sequence[Any], axes: Sequence[int | None], *, call: _Call) -> Any:
    batched = _Call(call.operation.batched(axes), call.template)
    found = batched.bind(given)
    call.result = batched.result
    return found, [0] * len(found)


_PRIMITIVE = Primitive("loopgrad")
_PRIMITIVE.multiple_results = True
_PRIMITIVE.def_impl(_evaluate)
_PRIMITIVE.def_abstract_eval(_infer)
mlir.register_lowering(_PRIMITIVE, _lower)
ad.primitive_jvps[_PRIMITIVE] = _jvp
ad.primitive_transposes[_PRIMITIVE] = _transpose
batching.primitive_batchers[_PRIMITIVE] = _batch


def wrap(operation: Operation) -> Callable[..., Any]:
    def apply(*args: Any, **kwargs: Any) -> Any:
        template, given = split((args, kwargs), lambda leaf: isinstance(leaf, jax.Array))
        call = _Call(operation, template)
        found = call.bind(given)
        return fill(call.result, found)

    return apply
