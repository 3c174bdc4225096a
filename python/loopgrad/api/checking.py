"""Checking derivatives against finite differences."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from loopgrad.api.core import (
    _is_differentiable,
    check_callable,
    jit,
    jvp,
    stop_gradient,
    value_and_grad,
)
from loopgrad.api.differences import Arrays, Estimate, Line
from loopgrad.driver.compiled import Compiled
from loopgrad.errors import CompileError
from loopgrad.staging import Program, native, tracing
from loopgrad.staging.custom_rules import NO_FORWARD_MODE
from loopgrad.support import attributes, trees
from loopgrad.support.attributes import is_plain_class, own_names

_Function = Callable[..., Any]
_MODES = ("reverse", "forward")
_RESULT = "the result"
_RTOL = {4: 2e-3, 8: 1e-6}
"""By the size in bytes of the least precise float type."""


def _walk(
    visit: Callable[[str, Any], Any], tree: Any, name: str, outer: tuple[int, ...] = ()
) -> Any:
    """Map `visit(name, value)` over the leaves of a tree. A staged program counts as a leaf.

    A complex leaf counts as its two parts.
    """
    if isinstance(tree, complex) or getattr(getattr(tree, "dtype", None), "kind", "") == "c":
        real, imag = visit(f"{name}.real", tree.real), visit(f"{name}.imag", tree.imag)
        return real + 1j * imag
    if is_plain_class(type(tree)) and id(tree) not in outer:
        parts = _walk(
            visit, {x: getattr(tree, x) for x in own_names(tree)}, name, (*outer, id(tree))
        )
        return attributes.build(type(tree), parts, parts.values())
    if not trees.is_container(tree) or isinstance(tree, Program):
        return visit(name, tree)
    keys = trees.keys(tree)
    return trees.build(
        type(tree), keys, [_walk(visit, tree[k], f"{name}[{k!r}]", outer) for k in keys]
    )


def _leaves(tree: Any, name: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    _walk(found.setdefault, tree, name)
    return found


def _floats(tree: Any, name: str) -> dict[str, Any]:
    return {k: x for k, x in _leaves(tree, name).items() if _is_differentiable(x) and np.size(x)}


# The functions from here to `_slopes` are also traced. A flat function is one that takes and
# returns tuples of floats.


@native
def _replaced(args: Sequence[Any], names: Sequence[str], floats: Sequence[Any]) -> Any:
    """Copies of the arguments, which the function may write to, with the named leaves replaced."""
    new = dict(zip(names, floats, strict=True))
    if tracing.call is not None:
        from loopgrad.frontend.tracer.objects import opened

        args = opened(args)

    def leaf(name: str, old: Any) -> Any:
        found = new.get(name, old)
        is_array = isinstance(found, np.ndarray) or getattr(found, "ndim", 0) > 0
        return found.copy() if is_array else found

    return tuple(_walk(leaf, value, f"argument {k}") for k, value in enumerate(args))


@native
def _picked(result: Any, names: Sequence[str]) -> tuple[Any, ...]:
    leaves = _leaves(result, _RESULT)
    if not all(name in leaves and hasattr(leaves[name], "__float__") for name in names):
        raise CompileError(
            "check_grad needs a result of fixed structure", "stack the list into an array"
        )
    return tuple(leaves[name] for name in names)


def _flat(fn: _Function, args: Any, inputs: Any, outputs: Any, floats: Any) -> Any:
    return _picked(fn(*_replaced(args, inputs, floats)), outputs)


def _forward(function: _Function, directions: Any, floats: Any) -> Any:
    return jvp(function, (floats,), (directions,))


def _reverse(function: _Function, weights: Any, floats: Any) -> Any:
    def total(floats: Any) -> Any:
        values = function(floats)
        return sum([np.sum(w * y) for w, y in zip(weights, values, strict=True)]), values

    (_, values), gradients = value_and_grad(total, has_aux=True)(floats)
    return values, gradients


def _slopes(mode: _Function, function: _Function, seeds: Any, floats: Any) -> Any:
    return mode(function, seeds, floats)[1]


def _like(model: Any, data: Any) -> Any:
    cast = np.array(np.broadcast_to(data, np.shape(model)), np.asarray(model).dtype)
    return cast if isinstance(model, np.ndarray) else type(model)(cast)


def _one_hot(models: Sequence[Any], number: int, data: Any) -> tuple[Any, ...]:
    return tuple(_like(model, data if k == number else 0) for k, model in enumerate(models))


def _wide(values: Sequence[Any]) -> Arrays:
    return [np.array(value, np.float64) for value in values]


def _precision(*values: Any) -> np.finfo[Any]:
    return max((np.finfo(np.asarray(each).dtype) for each in values), key=lambda info: info.eps)


class _Check:
    def __init__(
        self, floats: tuple[Any, ...], names: list[str], modes: Any, rtol: float | None
    ) -> None:
        self._floats, self._names, self._rtol = floats, names, rtol
        self._modes, self._may_skip = modes or _MODES, not modes
        self._random = np.random.default_rng(0)

    def _signs(self, model: Any) -> Any:
        """Random numbers near ±1. For a scalar it is 1, so that messages show the true slope."""
        shape, draw = np.shape(model), self._random
        drawn = draw.choice([-1, 1], shape) * draw.uniform(0.5, 1, shape)
        return drawn if np.size(model) > 1 else np.ones(shape)

    def run(
        self, function: _Function, plain: _Function, names: list[str], done: Sequence[str]
    ) -> Iterator[tuple[_Function, list[str], list[str]]]:
        """Check a flat function. Yields each derivative, with its outputs' names and its modes."""
        values = stop_gradient(plain(self._floats))
        probes = [probe for k in range(len(self._floats)) for probe in self._lines(plain, k)]
        for mode in self._modes:
            modes, is_forward = [mode, *done], mode == "forward"
            try:
                for probe in probes:
                    for output, name in enumerate(names):
                        self._compare(function, values, *probe, output, name, modes)
            except CompileError as error:
                if self._may_skip and is_forward and error.message == NO_FORWARD_MODE:
                    continue
                raise
            models = self._floats if is_forward else values
            seeds = tuple(_like(model, self._signs(model)) for model in models)
            derivative = functools.partial(_slopes, _forward if is_forward else _reverse)
            inner = [f"the gradient by {name}" for name in self._names]
            inner = [f"the tangent of {name}" for name in names] if is_forward else inner
            yield functools.partial(derivative, function, seeds), inner, modes

    def _lines(self, plain: _Function, number: int) -> Iterator[tuple[int, Any, Line]]:
        """Two directions for an input: in proportion to its elements, and one that is more even."""
        model = self._floats[number]
        sizes = np.nan_to_num(np.abs(np.asarray(model, np.float64)), nan=1, posinf=1)
        relative = np.where(sizes > 0, sizes, np.mean(sizes) or 1)
        epsilon = float(_precision(model).eps)

        def moved(shift: Any, step: float) -> Arrays:
            floats = list(self._floats)
            floats[number] = _like(model, model + step * shift)
            return _wide(plain(tuple(floats)))

        for scale in relative, np.clip(1, relative, relative / (4 * np.cbrt(epsilon))):
            unit = float(np.max(scale))
            direction = _like(model, self._signs(model) * scale / unit)
            along = functools.partial(moved, np.float64(unit) * direction)
            yield number, direction, Line(along, unit, float(np.min(relative / scale)) / 2, epsilon)

    def _compare(
        self,
        function: _Function,
        values: Sequence[Any],
        number: int,
        direction: Any,
        line: Line,
        output: int,
        name: str,
        modes: Sequence[str],
    ) -> None:
        value, moves = values[output], line.magnitudes(output)
        weights = self._signs(value)
        if moves is not None:  # Large elements must not hide errors in the others.
            weights *= np.min(floor := moves + 1e-3 * np.mean(moves)) / floor
        weights = np.asarray(_like(value, weights), np.float64)
        if modes[0] == "forward":
            seeds = _one_hot(self._floats, number, direction)
            again, tangents = jit(_forward)(function, seeds, self._floats)
            found = float(np.sum(weights * tangents[output]))
        else:
            again, gradients = jit(_reverse)(
                function, _one_hot(values, output, weights), self._floats
            )
            found = float(np.sum(np.asarray(direction, np.float64) * gradients[number]))
        precision = _precision(*values, *self._floats)
        rtol = _RTOL[precision.dtype.itemsize] if self._rtol is None else self._rtol
        how = f"{' over '.join(modes)} mode"
        if best := line.refute(found, output, weights, rtol, float(_precision(value).eps)):
            subject = f"at order {len(modes)}, the derivative of {name} by {self._names[number]}"
            along = " along a random direction" if np.size(value) * np.size(direction) > 1 else ""
            raise AssertionError(
                f"{subject} is {found:.9g} in {how}{along}, but {_show(best, found)}"
            )
        slack = float(precision.eps) ** (2 / 3) + (0 if moves is None else np.max(moves))
        if not np.allclose(again[output], value, 0, slack + rtol * np.max(np.abs(value))):
            gap = np.max(np.abs(again[output] - value))
            raise AssertionError(
                f"at order {len(modes)}, {name} itself differs by {gap:.3g} when {how} computes "
                "it; a custom rule must give its function's value"
            )


def _show(best: Estimate, found: float) -> str:
    if np.isnan(best.slope):
        return "finite differences give no number: the function fails or is not finite nearby"
    gap = abs(found - best.slope)
    text = (
        f"finite differences give {best.slope:.9g} (within {best.error:.1g}): they differ by "
        f"{gap:.3g}, or {gap / max(abs(found), abs(best.slope)):.3g} of the larger"
    )
    if best.jump is None:
        return text
    return (
        f"{text}. Only steps below {best.jump:.1g}, where the function jumps, bear it out; if a "
        "loop stops on a tolerance, use lg.custom_root, lg.custom_linear_solve or lg.fixed_point"
    )


def _runnable(fn: _Function, args: tuple[Any, ...]) -> tuple[_Function, Any]:
    """The uncompiled function if that runs, or else the compiled one, and its result."""
    plain = fn
    while isinstance(plain, Compiled) and callable(plain._program):
        plain = plain._program
    try:
        return plain, plain(*stop_gradient(args))
    except Exception:  # If the compiled one fails too, the user sees that.
        pass
    return jit(fn), jit(fn)(*stop_gradient(args))


@native
def check_grad(
    fn: _Function,
    /,
    *args: Any,
    argnums: int | Sequence[int] | None = None,
    order: int = 1,
    modes: str | Sequence[str] | None = None,
    rtol: float | None = None,
) -> None:
    """Raise AssertionError unless finite differences confirm the derivatives of `fn` at `args`.

    It checks each order up to `order`, by the floats in the arguments `argnums`, or in all. `modes`
    has "reverse" or "forward"; by default both, without forward mode if a custom_vjp refuses it.
    """
    if tracing.call is not None:
        raise CompileError("check_grad cannot run in compiled code", "call it from outside")
    check_callable(fn)
    modes = (modes,) if isinstance(modes, str) else modes
    if modes is not None and not (modes and set(modes) <= set(_MODES)):
        raise ValueError(f'modes must list "reverse" or "forward" or both, not {modes!r}')
    if operator.index(order) < 1 or not (rtol is None or rtol >= 0):
        raise ValueError("order must be at least 1, and rtol must not be negative")
    numbers = range(len(args)) if argnums is None else np.ravel(argnums).tolist()
    if not all(-len(args) <= operator.index(k) < len(args) for k in numbers):
        raise ValueError(f"argnums is {argnums}, which counts from 0, but len(args) is {len(args)}")
    inputs: dict[str, Any] = {}
    for k in numbers:
        own = _floats(args[k], f"argument {k % len(args)}")
        if not own and argnums is not None:
            raise TypeError(f"argument {k} has no floats to differentiate by")
        inputs |= own
    if not inputs:
        raise TypeError("there are no floats to differentiate by; write 1.0 rather than 1")
    with np.errstate(all="ignore"):
        plain, result = _runnable(fn, args)
        if not (outputs := list(_floats(result, _RESULT))):
            raise TypeError("the function has no floating-point result to differentiate")
        check = _Check(tuple(inputs.values()), list(inputs), modes, rtol)
        places = args, tuple(inputs), tuple(outputs)
        flat, plain = (functools.partial(_flat, each, *places) for each in (fn, plain))
        level = list(check.run(flat, plain, outputs, []))
        for _ in range(order - 1):
            level = [each for f, names, done in level for each in check.run(f, jit(f), names, done)]
