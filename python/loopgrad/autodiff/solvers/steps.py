"""Helpers for the ops whose callee maps a state and parameters to the next state.

A state is a flat list of scalars and tensors, its *leaves*. They are named by their numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from mlir import ir

from loopgrad.autodiff.activity import active_values
from loopgrad.autodiff.composites import Derivatives
from loopgrad.autodiff.forward import zero_like
from loopgrad.dtypes import BOOL
from loopgrad.ir import functions, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import derivative_ops
from loopgrad.ir.types import info, is_tensor, shape_of
from loopgrad.ops import elementwise
from loopgrad.staging import tolerances

Values = list[ir.Value]


def inputs_of(op: ir.Operation) -> Values:
    """The state, then the parameters."""
    return walk.operands(op)[: len(walk.body(functions.callee(op)).arguments)]


def active_leaves(op: ir.Operation, sources: Iterable[int], sinks: Iterable[int]) -> list[int]:
    """The leaves of the state through which, over many steps, some results depend on some inputs.

    The others must stay out of a derivative, where their zeros could meet an infinite slope.
    """
    block = walk.body(functions.callee(op))
    given, made = walk.arguments(block), walk.operands(walk.terminator(block))
    floats = [k for k, value in enumerate(made) if info(value).is_differentiable]

    def active(inputs: Iterable[int], outputs: Iterable[int]) -> set[ir.Value]:
        return active_values(block, [given[k] for k in inputs], [made[k] for k in outputs])

    def closure(found: set[int], following: Callable[[set[int]], set[int]]) -> set[int]:
        while not found.issuperset(floats) and (more := following(found) - found):
            found = found | more
        return found

    def among(values: Values, found: set[ir.Value]) -> set[int]:
        return {k for k in floats if values[k] in found}

    varied = closure(set(sources), lambda found: among(made, active(found, floats)))
    useful = closure(set(sinks), lambda found: among(given, active(floats, found)))
    return [k for k in floats if k in varied and k in useful]


def filled(b: Builder, given: Derivatives, models: Values, numbers: Iterable[int]) -> Values:
    return [given[k] if k in given else zero_like(b, models[k]) for k in numbers]


def parameters(op: ir.Operation, numbers: Iterable[int]) -> list[int]:
    """The operand numbers, among `numbers`, that belong to parameters."""
    return [k for k in numbers if len(op.results) <= k < len(inputs_of(op))]


def product(
    b: Builder, function: ir.Operation, point: Values, leaves: list[int], vector: Values, mode: str
) -> Values:
    """A "tangent" or "adjoint" product with the Jacobian of some leaves by the same leaves."""
    diff_op = derivative_ops.jvp if mode == "tangent" else derivative_ops.vjp
    return diff_op(b, function, point, dict(zip(leaves, vector, strict=True)), leaves)[1]


def combine(b: Builder, name: str, *vectors: Values) -> Values:
    """An op of arith, such as "addf", on each element of each leaf."""

    def apply(*elements: ir.Value) -> ir.Value:
        return b.value(f"arith.{name}", elements)

    return [elementwise.alike(b, apply, *xs) for xs in zip(*vectors, strict=True)]


def same_type(b: Builder, value: ir.Value, model: ir.Value) -> ir.Value:
    return tensor.cast(b, value, shape_of(model)) if is_tensor(model) else value


def define(
    near: ir.Operation, stem: str, groups: Sequence[Values], body: Callable[..., Sequence[ir.Value]]
) -> ir.Operation:
    """A function whose `body` takes a builder, then a list of arguments like each group."""
    types = [value.type for group in groups for value in group]
    return functions.define(near, stem, types, lambda b, given: body(b, *split(given, *groups)))


def split(values: Sequence[ir.Value], *groups: Sequence[object]) -> list[Values]:
    source = iter(values)
    return [[next(source) for _ in group] for group in groups]


def check_tol(b: Builder, tol: ir.Value) -> None:
    known = b.known(tol)
    holds = b.compare("ge", tol, 0) if known is None else b.constant(known >= 0, BOOL)
    b.check(holds, ValueError, tolerances.BAD_TOL)
