"""Strings that depend on run-time values. Python makes one only where it is shown or returned."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from mlir import ir

from loopgrad.dtypes import DType
from loopgrad.errors import CompileError
from loopgrad.frontend.tracer.dispatch import METHODS
from loopgrad.frontend.tracer.merged_values import ANY, Choice, code_for
from loopgrad.frontend.tracer.trace import Origins, current, refuse
from loopgrad.ir import tensor
from loopgrad.ir.index import Index
from loopgrad.runtime.results import Outcome

MAX_TEMPLATES = 8
"""Of one merged string. A loop that adds to a string gives it another with each trace."""

_KEPT = "center expandtabs format join ljust lower lstrip replace rjust rstrip strip upper zfill"
STRING_METHODS = frozenset([*_KEPT.split(), "capitalize", "removeprefix", "removesuffix", "title"])
"""Those that give a string again."""


@dataclass(frozen=True)
class Template:
    """How Python makes a string from some operands."""

    key: Hashable
    """Templates with equal keys make the same string from the same operands."""
    types: tuple[ir.Type, ...]
    elements: Sequence[DType] = field(compare=False)
    outcome: Outcome = field(compare=False)
    is_reading: bool = False
    """Whether it makes a number from a clock's readings instead, which can only be shown too."""

    def __repr__(self) -> str:
        return "a formatted string"


class Text:
    """A string that is made by one of some templates, or is one of some constants."""

    _shown = "a string that depends on run-time data"

    def __init__(
        self, options: dict[Template | str, list[ir.Value]], code: Index, origins: Origins
    ) -> None:
        self.options, self.origins = options, origins
        """Each option with its operands."""
        self.code = code
        """The `code_for` of the option that holds."""

    @property
    def is_reading(self) -> bool:
        return any(isinstance(each, Template) and each.is_reading for each in self.options)

    def not_known(self, *_: Any, **__: Any) -> NoReturn:
        if self.is_reading:
            raise CompileError(
                "compiled code can only show or return a time, since a replay could not repeat it",
                "limit a loop by its steps, or look at the clock between calls",
            )
        refuse(
            self.origins,
            "this needs a string that is known when compiling, but it depends on run-time data",
            "only print, log, raise or return such a string, and compare the numbers themselves",
        )

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = __contains__ = not_known
    __bool__ = __len__ = __iter__ = __getitem__ = __int__ = __float__ = not_known
    __str__ = __format__ = __array__ = not_known

    def __repr__(self) -> str:
        return "<run-time string>"

    def __getattr__(self, name: str) -> Any:
        if name in STRING_METHODS:
            return functools.partial(METHODS["__string_method__"], self, name)
        if not name.startswith("_") and hasattr(str, name):
            self.not_known()
        raise AttributeError(f"'str' object has no attribute {name!r}")


def templates_in(options: Iterable[Any]) -> list[Template]:
    """The templates among some options, in the order of their operands."""
    return sorted((each for each in options if isinstance(each, Template)), key=code_for)


def flatten(options: Iterable[Any], value: Any) -> list[ir.Value]:
    """The code of any string that is one of the options, and operands for all their templates."""
    b, own = current().b, value.options if isinstance(value, Text) else {}
    code = (
        value.code if isinstance(value, Text | Choice) else 0 if value is ANY else code_for(value)
    )
    found = [b.index.value(code)]
    for each in templates_in(options):
        found += own[each] if each in own else [tensor.blank(b, type_) for type_ in each.types]
    return found


def unflatten(options: Iterable[Any], values: Iterator[ir.Value], origins: Origins) -> Text:
    code, operands = next(values), dict[Template | str, list[ir.Value]]()
    operands |= {each: [] for each in sorted(x for x in options if isinstance(x, str))}
    operands |= {each: [next(values) for _ in each.types] for each in templates_in(options)}
    return Text(operands, code, origins)
