"""A function as an operation from arrays to arrays, whose derivatives are such operations too.

That closure is what gives a framework every order and mode. The functions in the first half of
this module are traced. Each takes a call's template, and the arrays that go in its gaps.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loopgrad import staging
from loopgrad.api.core import jvp, vjp
from loopgrad.api.vmap import vmap
from loopgrad.driver.compiled import Compiled
from loopgrad.dtypes import is_differentiable
from loopgrad.errors import CompileError
from loopgrad.frontend.foreign.expressions import silently
from loopgrad.frontend.tracer.complex_values import flagged
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Array
from loopgrad.frontend.transforms.fixed_trees import fixed_tree, is_numeric
from loopgrad.support import trees
from loopgrad.support.sizes import Memory, budget_bytes

_Arrays = tuple[Any, ...]
_Body = Callable[[Any, _Arrays], Any]


class Gap:
    """Stands for an array in a template, which is otherwise the arguments or the result."""


def split(tree: Any, is_array: Callable[[Any], bool]) -> tuple[Any, _Arrays]:
    """A tree's template, and its arrays."""
    arrays = tuple(filter(is_array, trees.leaves(tree)))
    return trees.map_leaves(lambda leaf: Gap if is_array(leaf) else leaf, tree), arrays


def fill(template: Any, arrays: Sequence[Any]) -> Any:
    source = iter(arrays)
    return trees.map_leaves(lambda leaf: next(source) if leaf is Gap else leaf, template)


@staging.native
def _own_arguments(template: Any, arrays: _Arrays) -> Any:
    """Copies, which the function may write to. An array without axes becomes a number."""

    def own(leaf: Any) -> Any:
        is_array = isinstance(leaf, Array)
        return (leaf.copy() if leaf.ndim else leaf[()]) if is_array else leaf

    return trees.map_leaves(own, fill(template, arrays))


@staging.native
def _as_arrays(result: Any) -> Any:
    """The result with each number and array in memory of its own, which a framework can take."""
    from loopgrad.frontend.tracer.dispatch import FUNCTIONS

    def own(leaf: Any) -> Any:
        return FUNCTIONS[np.array](flagged(leaf, None)) if is_numeric(leaf) else leaf

    return trees.map_leaves(own, fixed_tree(result, "the result"))


@staging.native
def _floats(result: Any) -> _Arrays:
    return tuple(x for x in trees.leaves(result) if is_numeric(x) and is_differentiable(x.dtype))


@staging.native
def _require_seeds() -> None:
    """A derivative runs the function again, and must then draw the same numbers."""
    current().needs_seeds = "a function for PyTorch or JAX"


def _call(function: Any, template: Any, arrays: _Arrays) -> Any:
    _require_seeds()
    args, kwargs = _own_arguments(template, arrays)
    return _as_arrays(function(*args, **kwargs))


def _of_some(inner: _Body, wrt: tuple[int, ...], template: Any, arrays: _Arrays, *some: Any) -> Any:
    given = list(arrays)
    for position, array in zip(wrt, some):  # noqa: B905
        given[position] = array
    return _floats(silently(inner, template, tuple(given)))  # The forward call has printed.


def _push_forward(inner: _Body, wrt: tuple[int, ...], template: Any, arrays: _Arrays) -> Any:
    count = len(arrays) - len(wrt)
    function = functools.partial(_of_some, inner, wrt, template, arrays[:count])
    return _as_arrays(jvp(function, _chosen(arrays, wrt), arrays[count:])[1])


def _pull_back(
    inner: _Body, wrt: tuple[int, ...], count: int, memory: Any, template: Any, arrays: _Arrays
) -> Any:
    function = functools.partial(_of_some, inner, wrt, template, arrays[:count])
    return _as_arrays(vjp(function, *_chosen(arrays, wrt), memory=memory)[1](arrays[count:]))


@staging.native
def _chosen(arrays: _Arrays, wrt: tuple[int, ...]) -> _Arrays:
    return tuple(arrays[k] for k in wrt)


def _map(inner: _Body, axes: tuple[int | None, ...], template: Any, arrays: _Arrays) -> Any:
    return vmap(functools.partial(inner, template), (axes,))(arrays)


class Spec(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Operation:
    """A compiled function of a template and some arrays. It gives a tree with arrays in it."""

    def __init__(self, body: _Body, target: str, memory: int | None) -> None:
        self._body, self._target, self._memory = body, target, memory
        self._compiled = Compiled(body, target)
        self._derived: dict[Hashable, Operation] = {}

    def _derive(self, rule: Callable[..., Any], *options: Any) -> Operation:
        if (rule, options) not in self._derived:
            body = functools.partial(rule, self._body, *options)
            self._derived[rule, options] = Operation(body, self._target, self._memory)
        return self._derived[rule, options]

    def jvp(self, wrt: Sequence[int]) -> Operation:
        """Also takes a tangent for each array in `wrt`. Gives that of each float result."""
        return self._derive(_push_forward, tuple(wrt))

    def vjp(self, wrt: Sequence[int], count: int) -> Operation:
        """Takes `count` arrays and a cotangent for each float result. Gives those for `wrt`."""
        return self._derive(_pull_back, tuple(wrt), count, self._memory)

    def batched(self, axes: Sequence[int | None]) -> Operation:
        """Maps over these axes of the arrays. Every result has the batch on its first axis."""
        return self._derive(_map, tuple(axes))

    def run(self, template: Any, arrays: Sequence[NDArray[Any]]) -> tuple[Any, _Arrays]:
        """The result's template and arrays."""
        found = self._compiled(template, tuple(arrays))
        return split(found, lambda leaf: isinstance(leaf, np.ndarray | np.generic))

    def infer(self, template: Any, specs: Sequence[Spec]) -> tuple[Any, list[Spec]]:
        """As `run`, but from shapes and types alone. It traces the function and does not run it."""
        seen: list[tuple[Any, list[Spec]]] = []

        def note(result: Any) -> None:
            own, arrays = split(result, is_numeric)
            if not all(isinstance(n, int) for array in arrays for n in array.shape):
                raise CompileError(
                    "the shape of a result depends on the data, so the framework cannot know it",
                    "pad the result to a fixed shape, or return a sum over it",
                )
            seen.append((own, [Spec(x.shape, x.dtype) for x in arrays]))

        blanks = tuple(np.broadcast_to(np.zeros((), x.dtype), x.shape) for x in specs)
        program = functools.partial(_observe, self._body, staging.Native(note))
        Compiled(program, self._target).lower(template, blanks)
        return seen[-1]


def _observe(inner: _Body, note: Any, template: Any, arrays: _Arrays) -> None:
    note(inner(template, arrays))


def of(function: Any, memory: Memory) -> Operation:
    target = function._target if isinstance(function, Compiled) else "cpu"
    return Operation(functools.partial(_call, function), target, budget_bytes(memory))
