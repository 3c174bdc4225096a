"""Mapping a function over an axis, and whole matrices of derivatives."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

from loopgrad.api.core import check_callable, checked
from loopgrad.driver.compiled import Compiled
from loopgrad.staging import native
from loopgrad.staging.dynamic import Dynamic
from loopgrad.staging.vmap import Jacobian, Mapped
from loopgrad.support import trees
from loopgrad.support.attributes import as_dicts
from loopgrad.support.sizes import Memory, budget_bytes

_MODES = ("auto", "forward", "reverse")


def _axes(axes: Any, name: str) -> Any:
    def checked(axis: Any) -> int | None:
        if axis is not None and (isinstance(axis, bool) or not hasattr(axis, "__index__")):
            raise TypeError(f"{name} holds integers and None, not {type(axis).__name__}")
        return None if axis is None else operator.index(axis)

    return trees.map_leaves(checked, as_dicts(axes))


@native
def vmap(
    fn: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    *,
    target: str | os.PathLike[str] = "cpu",
    dynamic: Dynamic = None,
) -> Compiled:
    """A compiled function that calls `fn` on each slice along an axis, and stacks the results.

    `in_axes` is an axis, or a tuple with an entry for each positional argument. An entry is an
    axis, None for an argument that all calls share, or a container of those that is nested as the
    argument is. Keyword arguments are mapped along axis 0. `out_axes` says likewise where the new
    axis goes in the results. The arguments are never changed. `dynamic` is as for `jit`.
    """
    check_callable(fn)
    if isinstance(in_axes, dict):
        raise TypeError("in_axes has an entry for each argument, so put this dict in a tuple")
    in_axes = _axes(tuple(in_axes) if trees.is_container(in_axes) else in_axes, "in_axes")
    return Compiled(Mapped(fn, in_axes, _axes(out_axes, "out_axes")), target, fn, dynamic)


@native
def jacobian(
    fn: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    *,
    holomorphic: bool = False,
    mode: str = "auto",
    memory: Memory = None,
    check_finite: bool = False,
    target: str | os.PathLike[str] = "cpu",
    dynamic: Dynamic = None,
) -> Compiled:
    """The compiled derivative of each of `fn`'s results by each of the arguments `argnums`.

    It is nested as the result, with each leaf nested as the arguments. A block has the result's
    axes, then the argument's. `mode` is "forward", "reverse", or "auto" for the one that takes
    fewer passes. The other options are as for `grad`.
    """
    check_callable(fn)
    if not isinstance(mode, str) or mode not in _MODES:
        raise ValueError(f"mode must be one of {', '.join(map(repr, _MODES))}, not {mode!r}")
    numbers = (
        tuple(map(operator.index, argnums))
        if isinstance(argnums, Sequence)
        else operator.index(argnums)
    )
    program = Jacobian(fn, numbers, bool(has_aux), mode, budget_bytes(memory), bool(holomorphic))
    return Compiled(checked(program, check_finite), target, fn, dynamic)


@native
def hessian(
    fn: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    *,
    holomorphic: bool = False,
    memory: Memory = None,
    check_finite: bool = False,
    target: str | os.PathLike[str] = "cpu",
    dynamic: Dynamic = None,
) -> Compiled:
    """The Jacobian of the Jacobian, by forward mode over reverse mode."""
    first = jacobian(fn, argnums, has_aux, holomorphic=holomorphic, mode="reverse", memory=memory)
    return jacobian(
        first,
        argnums,
        has_aux,
        holomorphic=holomorphic,
        mode="forward",
        memory=memory,
        check_finite=check_finite,
        target=target,
        dynamic=dynamic,
    )
