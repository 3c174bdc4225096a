"""The option `dynamic`, which says beforehand which extents of the arguments will change."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from loopgrad.staging.identity import accepts, is_variadic, label_of

_Argument: TypeAlias = str | int
Dynamic: TypeAlias = (
    bool
    | _Argument
    | Sequence[_Argument]
    | Mapping[Any, bool | int | Sequence[int] | Mapping[int, str]]
    | None
)

Axes = tuple[tuple[int, str | None], ...] | None
"""Some axes, each with the name that it shares with equal extents, if any. None stands for all."""


class BrokenDeclaration(TypeError):
    """A call's arguments are not as they were declared."""


class Declaration(NamedTuple):
    """A checked `dynamic`."""

    is_allowed: bool = True
    """Whether any extent may be symbolic."""
    covers_all: bool = False
    arguments: tuple[tuple[str, Axes], ...] = ()
    """By the paths at which a call may pass them, as the guards spell those."""

    def axes_at(self, path: str) -> Axes:
        """The declared axes of the value at a path, which may lead into an argument."""
        root = path[: path.find("]") + 1]
        everything = self.covers_all and root.startswith(("args[", "kwargs["))
        return dict(self.arguments).get(root, None if everything else ())


UNDECLARED = Declaration()


def _is_integer(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def _axes(given: Any) -> Axes:
    if isinstance(given, bool):
        return None if given else ()
    if isinstance(given, Mapping):
        if all(_is_integer(axis) and isinstance(name, str) for axis, name in given.items()):
            return tuple(given.items())
    elif all(map(_is_integer, axes := given if isinstance(given, tuple | list) else [given])):
        return tuple((axis, None) for axis in axes)
    raise TypeError(
        "`dynamic` gives each argument True, an axis, a tuple of axes, or a dict from axes to "
        f"names, not {given!r}"
    )


def _paths(program: Any, argument: Any) -> list[str]:
    label = label_of(program)
    if _is_integer(argument) and argument >= 0:
        if argument >= len(label.parameters) and not is_variadic(program):
            raise TypeError(f"`dynamic` has the position {argument}, which {label.name} lacks")
        names = label.parameters[argument : argument + 1]
        return [f"args[{argument}]", *(f"kwargs[{name!r}]" for name in names)]
    if not isinstance(argument, str):
        raise TypeError(f"`dynamic` knows arguments by name or position, not by {argument!r}")
    if argument in label.parameters:
        return _paths(program, label.parameters.index(argument))
    if not accepts(program, argument):
        raise TypeError(f"`dynamic` names `{argument}`, which is no parameter of {label.name}")
    return [f"kwargs[{argument!r}]"]


def declared(program: Any, dynamic: Dynamic) -> Declaration:
    if dynamic is None:
        return UNDECLARED
    if isinstance(dynamic, bool):
        return Declaration(is_allowed=dynamic, covers_all=dynamic)
    if not isinstance(dynamic, Mapping):
        dynamic = dict.fromkeys(dynamic if isinstance(dynamic, tuple | list) else [dynamic], True)
    found = [(path, _axes(x)) for key, x in dynamic.items() for path in _paths(program, key)]
    return Declaration(arguments=tuple(found))
