"""The functions that `diff.foreign` calls, and finding them by name when code is loaded.

A resolver is a function in a module of this package. It takes a call's `config`, and returns a
`Native` or a Python function. The latter gets copies of the inputs and of the outs, as NumPy's
arrays and scalars. It fills the outs, and returns a sequence of the scalar results.
"""

from __future__ import annotations

import json
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from loopgrad import dtypes
from loopgrad.errors import Error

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
        try:
            resolver = pkgutil.resolve_name(self.target)
        except (ImportError, AttributeError, ValueError) as error:
            raise Error(f"the foreign function '{self.target}' is missing: {error}") from None
        found: Native | Callable[..., Any] = resolver(*self.config)
        return found


class Link(NamedTuple):
    site: Site
    function: Native | Callable[..., Any]


def numpy_types(types: Sequence[_Type]) -> list[tuple[np.dtype[Any], int | None]]:
    return [(dtypes.named(name).numpy, rank) for name, rank in types]


def link(messages: Sequence[str], callbacks: Callbacks) -> dict[int, Link]:
    """The foreign calls among a program's checks, by their numbers."""
    sites = {
        number: Site(*json.loads(message.removeprefix(_PREFIX)))
        for number, message in enumerate(messages)
        if message.startswith(_PREFIX)
    }
    return {number: Link(site, site.resolve(callbacks)) for number, site in sites.items()}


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
