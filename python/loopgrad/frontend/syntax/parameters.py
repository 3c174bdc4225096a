"""Matching a call's arguments to the parameters of a definition."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterable, Sequence
from inspect import Parameter, Signature
from types import FunctionType
from typing import Any

from loopgrad.frontend.syntax.source import Definition


def default_expressions(node: Definition) -> dict[str, ast.expr]:
    listed = node.args
    positional = [*listed.posonlyargs, *listed.args]
    optional = positional[len(positional) - len(listed.defaults) :]
    pairs = zip(
        [*optional, *listed.kwonlyargs], [*listed.defaults, *listed.kw_defaults], strict=True
    )
    return {name.arg: expression for name, expression in pairs if expression}


def with_defaults(function: FunctionType) -> list[str]:
    """The parameters of a real function that have defaults, which may differ from its source's."""
    code = function.__code__
    positional = code.co_varnames[: code.co_argcount][::-1][: len(function.__defaults__ or ())]
    return [*positional, *(function.__kwdefaults__ or ())]


@functools.lru_cache(maxsize=4096)
def _signature(node: Definition, optional: tuple[str, ...]) -> Signature:
    listed = node.args
    kinds = {
        Parameter.POSITIONAL_ONLY: listed.posonlyargs,
        Parameter.POSITIONAL_OR_KEYWORD: listed.args,
        Parameter.VAR_POSITIONAL: [listed.vararg] if listed.vararg else [],
        Parameter.KEYWORD_ONLY: listed.kwonlyargs,
        Parameter.VAR_KEYWORD: [listed.kwarg] if listed.kwarg else [],
    }
    return Signature(
        [
            Parameter(each.arg, kind, default=None if each.arg in optional else Parameter.empty)
            for kind, names in kinds.items()
            for each in names
        ]
    )


def bind(
    node: Definition,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    optional: Iterable[str],
    default: Callable[[str], Any],
) -> dict[str, Any]:
    """The value of each parameter. Raises TypeError as Python does."""
    optional = tuple(optional)
    try:
        bound = _signature(node, optional).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{getattr(node, 'name', '<lambda>')}(): {error}") from None
    missing = [name for name in optional if name not in bound.arguments]
    bound.apply_defaults()
    return bound.arguments | {name: default(name) for name in missing}
