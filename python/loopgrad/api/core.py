"""Compiling, and the derivatives that the other functions build on."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from loopgrad import staging
from loopgrad.driver.compiled import Compiled, Snapshot
from loopgrad.dtypes import is_differentiable
from loopgrad.runtime import DeviceArray, generators
from loopgrad.runtime.pairs import as_pairs
from loopgrad.staging import native, tracing
from loopgrad.staging.dynamic import Dynamic
from loopgrad.support import trees
from loopgrad.support.attributes import as_dicts
from loopgrad.support.sizes import Memory, budget_bytes

_Function = Callable[..., Any]
_Target = str | os.PathLike[str]


def check_callable(fn: Any) -> None:
    if not callable(fn) and not isinstance(fn, staging.Program):
        raise TypeError(f"expected a function, not {type(fn).__name__}")


def checked(program: Any, check_finite: bool) -> Any:
    return staging.CheckFinite(program) if check_finite else program


@overload
def jit(
    fn: _Function, *, target: _Target = "cpu", check_finite: bool = False, dynamic: Dynamic = None
) -> Compiled: ...
@overload
def jit(
    *, target: _Target = "cpu", check_finite: bool = False, dynamic: Dynamic = None
) -> Callable[[_Function], Compiled]: ...
@native
def jit(
    fn: _Function | None = None,
    *,
    target: _Target = "cpu",
    check_finite: bool = False,
    dynamic: Dynamic = None,
) -> Any:
    """Compile `fn` on its first call. Usable as a decorator, with or without `target`.

    Arguments and results are arrays and scalars, and tuples, lists and dicts of them. An argument
    that `fn` changes in place is changed for the caller too.

    With `check_finite`, the first NaN or overflow in the call raises `NonFiniteError`.

    Once an extent has changed between calls, one compile serves all its values. `dynamic` says so
    beforehand: True for all arguments, some of their names or positions, or a dict from those to
    axes. With False, each shape gets code of its own.
    """
    if fn is None:
        return functools.partial(jit, target=target, check_finite=check_finite, dynamic=dynamic)
    check_callable(fn)
    return Compiled(checked(fn, check_finite), target, fn, dynamic)


def _gradient(
    fn: _Function, argnums: Any, has_aux: bool, with_value: bool, memory: Memory, holomorphic: bool
) -> staging.Gradient:
    check_callable(fn)
    several = isinstance(argnums, tuple | list | range)
    numbers = tuple(map(operator.index, argnums)) if several else operator.index(argnums)
    return staging.Gradient(
        fn, numbers, bool(has_aux), with_value, budget_bytes(memory), bool(holomorphic)
    )


@native
def grad(
    fn: _Function,
    argnums: int | Sequence[int] = 0,
    *,
    has_aux: bool = False,
    holomorphic: bool = False,
    memory: Memory = None,
    check_finite: bool = False,
    target: _Target = "cpu",
    dynamic: Dynamic = None,
) -> Compiled:
    """The compiled gradient of `fn`, which returns a float scalar, by the arguments `argnums`.

    With `has_aux`, `fn` returns `(value, aux)` and the gradient function `(gradient, aux)`. The
    arguments are never changed.

    The gradient by `x + iy` is `df/dx - i df/dy`, as in JAX. With `holomorphic`, the arguments and
    the result are complex, and the caller promises that `fn` has a complex derivative.

    `memory` bounds what the gradient's loops store, in bytes or as a string such as "64MiB". They
    recompute the rest. `dynamic` and `check_finite` are as for `jit`, and that check covers the
    derivatives too.
    """
    program = _gradient(fn, argnums, has_aux, False, memory, holomorphic)
    return Compiled(checked(program, check_finite), target, fn, dynamic)


@native
def value_and_grad(
    fn: _Function,
    argnums: int | Sequence[int] = 0,
    *,
    has_aux: bool = False,
    holomorphic: bool = False,
    memory: Memory = None,
    check_finite: bool = False,
    target: _Target = "cpu",
    dynamic: Dynamic = None,
) -> Compiled:
    """As `grad`, but giving `(value, gradient)`, or `((value, aux), gradient)` with `has_aux`."""
    program = _gradient(fn, argnums, has_aux, True, memory, holomorphic)
    return Compiled(checked(program, check_finite), target, fn, dynamic)


@native
def jvp(
    fn: _Function,
    primals: Sequence[Any],
    tangents: Sequence[Any],
    *,
    has_aux: bool = False,
    check_finite: bool = False,
) -> Any:
    """`(fn(*primals), its derivative along tangents)`, then the auxiliary data with `has_aux`."""
    check_callable(fn)
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("the primals and the tangents must each be a tuple or a list")
    program = checked(staging.Jvp(fn, bool(has_aux)), check_finite)
    return Compiled(program, "cpu")(tuple(primals), tuple(tangents))


def _value(program: Any, *primals: Any) -> Any:
    found = program(*primals)
    return found[0], found[2:]


def _pull_back(program: Any, cotangent: Any, *primals: Any) -> Any:
    return program(*primals)[1](cotangent)


def _is_differentiable(leaf: Any) -> bool:
    return isinstance(leaf, float | complex) or (
        isinstance(leaf, np.generic | np.ndarray | DeviceArray) and is_differentiable(leaf.dtype)
    )


@native
def vjp(
    fn: _Function,
    *primals: Any,
    has_aux: bool = False,
    memory: Memory = None,
    check_finite: bool = False,
) -> Any:
    """`(fn(*primals), pullback)`, then the auxiliary data with `has_aux`.

    `pullback(cotangent)` gives a tuple with a cotangent for each primal. It runs `fn` again, on
    copies of the arguments and globals as they were here, and can be called any number of times.
    `memory` and `check_finite` are as for `grad`.
    """
    check_callable(fn)
    plain = staging.Vjp(fn, bool(has_aux), budget_bytes(memory))
    program, again = (checked(x, check_finite) for x in (plain, plain._replace(is_repeated=True)))
    if tracing.call is not None:
        return tracing.call(program, primals, {})
    forward = Compiled(functools.partial(_value, program), "cpu")
    replay = generators.Replay()
    with replay.recording():
        value, aux = forward(*primals)
    model = trees.map_leaves(
        lambda leaf: np.zeros_like(leaf) if _is_differentiable(leaf) else None, as_dicts(value)
    )
    with replay.rewound():
        snapshot = Snapshot(functools.partial(_pull_back, again), (model, *primals), forward)

    def seed(like: Any, given: Any) -> Any:
        if like is not None and np.shape(given) != like.shape:
            raise ValueError(f"a cotangent has shape {np.shape(given)}, but must have {like.shape}")
        return None if like is None else np.asarray(given).astype(like.dtype, casting="same_kind")

    def pullback(cotangent: Any) -> Any:
        # The cotangent is the first argument, so its arrays are the first inputs.
        seeds = [
            x
            for x in trees.leaves(trees.map_leaves(seed, model, as_dicts(cotangent)))
            if x is not None
        ]
        return snapshot.run([as_pairs(x) if x.dtype.kind == "c" else x for x in seeds])

    return value, pullback, *aux


@native
def stop_gradient(x: Any) -> Any:
    """A copy of `x` that has no derivative, at any order. It also works uncompiled."""
    if tracing.call is not None:
        return tracing.call(staging.StopGradient(), (x,), {})
    return trees.map_leaves(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, x)


class _Checkpointed(staging.Staged):
    def __init__(self, fn: _Function) -> None:
        self._wrap(fn)
        self._program = staging.Checkpoint(fn)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if tracing.call is not None:
            return tracing.call(self._program, args, kwargs)
        return self._program.function(*args, **kwargs)


@native
def checkpoint(fn: _Function) -> _Function:
    """`fn`, whose intermediate values a gradient recomputes and does not store.

    Otherwise it behaves as `fn` does, compiled or not. Usable as a decorator.
    """
    check_callable(fn)
    return _Checkpointed(fn)


def from_mlir(text: str | bytes, name: str, *, target: _Target = "cpu") -> Compiled:
    """The function `name` of an MLIR module's text or bytecode, as a compiled function."""
    from loopgrad.driver import compiler

    if not (isinstance(text, str | bytes) and isinstance(name, str)):
        raise TypeError("from_mlir takes a module as str or bytes, and a function's name as str")
    program = staging.MlirFunction(text, name.removeprefix("@"), "<mlir>")
    compiler.check_mlir(program)
    return Compiled(program, target)
