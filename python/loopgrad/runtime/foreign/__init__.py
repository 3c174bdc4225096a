"""The functions that `diff.foreign` calls, and finding them by name when code is loaded.

A resolver is a function in a module of this package. It takes a call's `config`, and returns a
`Native` or a Python function. The latter gets copies of the inputs and of the outs, as NumPy's
arrays and scalars. It fills the outs, and returns a sequence of the scalar results.
"""

from __future__ import annotations

import importlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from loopgrad import dtypes
from loopgrad.errors import Error, Span
from loopgrad.runtime.foreign import transcript

if TYPE_CHECKING:
    from loopgrad.runtime import _native

MUTE = f"{__name__}:mute"
"""Takes an index. Output is skipped while the sum of those indices is not zero."""
_PREFIX = "foreign call: "


class Native(NamedTuple):
    """A function of lib/Foreign."""

    name: str
    data: Sequence[int] = ()
    """64-bit words that each call gets, such as the address of a library's routine."""


Callbacks: TypeAlias = Mapping[str, Callable[..., Any]]
"""A traced program's own Python functions, by name."""
_Type: TypeAlias = tuple[str, int | None]
"""An element type's name, and the rank of an array."""


class Site(NamedTuple):
    """One `diff.foreign`. Compiled code lists it among its checks, as a message."""

    target: str
    config: Sequence[Any]
    is_output: bool
    inputs: Sequence[_Type]
    outs: Sequence[_Type]
    scalars: Sequence[_Type]

    def message(self) -> str:
        return _PREFIX + json.dumps(self)

    def resolve(self, callbacks: Callbacks) -> Native | Callable[..., Any]:
        if self.target in callbacks:
            return callbacks[self.target]
        found: Native | Callable[..., Any] = _resolver(self.target)(*self.config)
        return found


def _resolver(target: str) -> Callable[..., Any]:
    """IR may come from a file, so it can name only a function that this package defines."""
    module, _, name = target.partition(":")
    if not f"{module}.".startswith(f"{__name__}."):
        raise Error(f"the foreign function '{target}' is not a callback, nor in {__name__}")
    try:
        scope = vars(importlib.import_module(module))
    except ImportError as error:
        raise Error(f"the foreign function '{target}' is missing: {error}") from None
    if name.startswith("_") or getattr(scope.get(name), "__globals__", None) is not scope:
        raise Error(f"the foreign function '{target}' is missing")
    found: Callable[..., Any] = scope[name]
    return found


def as_plain(message: str) -> str:
    """A check's message, in a form that cannot be taken for a foreign call's."""
    return f"{AssertionError.__name__}: {message}" if message.startswith(_PREFIX) else message


class Link(NamedTuple):
    site: Site
    function: Native | Callable[..., Any]


def numpy_types(types: Sequence[_Type]) -> list[tuple[np.dtype[Any], int | None]]:
    return [(dtypes.named(name).numpy, rank) for name, rank in types]


def _at_site(function: Callable[..., Any], site: Site, span: Span | None) -> Callable[..., Any]:
    """Give output only once, and add the user's line to an exception."""

    def run(*operands: Any) -> Any:
        try:
            if not site.is_output:
                return function(*operands)
            if (own := transcript.active()) is not None:
                own.give(function, operands)
            return None
        except Exception as error:
            if span is not None:
                error.add_note(span.show())
            raise

    return run


def link(checks: Sequence[tuple[str, Span | None]], callbacks: Callbacks) -> dict[int, Link]:
    """The foreign calls among a program's checks, by their numbers."""
    links = {}
    for number, (message, span) in enumerate(checks):
        if message.startswith(_PREFIX):
            site = Site(*json.loads(message.removeprefix(_PREFIX)))
            found = site.resolve(callbacks)
            if not isinstance(found, Native):
                found = _at_site(found, site, span)
            links[number] = Link(site, found)
    return links


def has_output(checks: Sequence[tuple[str, Span | None]]) -> bool:
    sites = (message.removeprefix(_PREFIX) for message, _ in checks if message.startswith(_PREFIX))
    return any(Site(*json.loads(each)).is_output for each in sites)


def native_table(links: Mapping[int, Link]) -> _native.Links:
    """The links, as a CPU's code needs them."""
    from loopgrad.runtime import _native

    table = _native.Links()
    for number, (site, function) in links.items():
        if isinstance(function, Native):
            table.add_native(number, site.is_output, *function)
        else:
            inputs, outs = numpy_types(site.inputs), numpy_types(site.outs)
            scalars = [dtype for dtype, _ in numpy_types(site.scalars)]
            table.add_callback(number, site.is_output, function, inputs, outs, scalars)
    return table


def mute() -> Native:
    return Native("mute")
