"""tqdm's progress bars. The real bar is made, moved and closed as the code runs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from mlir import ir

from loopgrad import staging
from loopgrad.errors import CompileError
from loopgrad.frontend.control import iterators
from loopgrad.frontend.control.branches import branch
from loopgrad.frontend.control.iterables import IndexedIterable, as_indexed
from loopgrad.frontend.foreign.expressions import Apply, by_name, linkage, output
from loopgrad.frontend.library.native import materialize
from loopgrad.frontend.tracer.dispatch import unsupported
from loopgrad.frontend.tracer.objects import Object
from loopgrad.frontend.tracer.trace import Origins, current
from loopgrad.frontend.tracer.values import from_index
from loopgrad.ir.index import Index
from loopgrad.runtime.foreign import reports

_STATE = ("n", "total", "desc", "postfix", "format_dict", "disable")
_PRECISION = 10
"""A loop reports only the counts with this many significant bits, so that a fast one stays fast."""


def _when(condition: ir.Value, code: Callable[[], None]) -> None:
    branch(condition, None, [code, lambda: None])


class Bar(IndexedIterable):
    """Stands for a real bar, and has the items of its iterable."""

    _shown = "a progress bar"

    def __init__(self, real: Any, items: IndexedIterable | None, initial: Any) -> None:
        """`real` gives the bar when the code runs. For one that is disabled, it is its class."""
        self._bar, self._is_shown = real, not isinstance(real, type)
        self._initial, self._has_items = initial, items is not None
        items = as_indexed(()) if items is None else items
        super().__init__(**(self._counted(items) if self._is_shown else items).fields())

    def _counted(self, inner: IndexedIterable) -> IndexedIterable:
        b = current().b

        def advance(count: Index) -> None:
            output(by_name(reports.advance_bar), self._bar, self._initial, from_index(count))

        def at(number: Index, origins: Origins) -> Any:
            if isinstance(number, int):
                advance(number)
            else:
                lowest_bit = b.arith("andi", number, b.arith("subi", 0, number))
                is_due = b.compare("ge", lowest_bit, b.arith("shrui", number, _PRECISION))
                _when(is_due, lambda: advance(number))
            return inner.at(number, origins)

        def end(count: Index, is_complete: ir.Value) -> None:
            if inner.is_regular:
                _when(is_complete, lambda: advance(count))
            self._call("close")

        def step(item: Any) -> Any:
            self._call("update")
            return item

        counted = replace(inner, at=at) if inner.is_regular else iterators.mapped(inner, step)
        return replace(counted, endings=(end, *inner.endings))

    def use(self) -> IndexedIterable:
        if not self._has_items:
            raise TypeError("this progress bar has no iterable")
        return super().use()

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        if self._is_shown or name == "write":
            output(by_name(reports.call_bar), self._bar, name, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in reports.BAR_METHODS:
            return staging.Native(functools.partial(self._call, name))
        if name in ("__enter__", "__exit__"):
            return staging.Native(lambda *given: self._call("close") if given else self)
        if name not in _STATE:
            raise AttributeError(f"a progress bar has no attribute {name!r} in compiled code")
        raise CompileError(
            f"compiled code cannot read the attribute `{name}` of a progress bar",
            "keep the number in a variable of your own",
        )


def _open(kind: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Bar:
    """Each kind of bar passes its arguments on to the standard one."""
    standard = next(base for base in kind.__mro__ if base.__module__ == "tqdm.std")
    names = list(inspect.signature(standard.__init__).parameters)[1:]
    options = dict(zip(names, args, strict=False), **kwargs)
    iterable = materialize(options.pop("iterable", None))
    items = None if iterable is None else as_indexed(iterable)
    if items is not None and options.get("total") is None and _has_length(iterable):
        options["total"] = current().call(len, (iterable,), {})
    if options.get("disable") is True:
        return Bar(kind, items, 0)
    number = linkage().new_resource()
    output(by_name(reports.open_resource), number, kind, **options)
    return Bar(Apply(by_name(reports.resource), [number]), items, options.get("initial", 0))


def _has_length(iterable: Any) -> bool:
    if isinstance(iterable, Object):
        return hasattr(iterable.real_class, "__len__")
    return not (isinstance(iterable, IndexedIterable) and iterable.is_iterator)


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Trace a call of one of tqdm's classes, functions or methods."""
    name = getattr(function, "__name__", "")
    if isinstance(function, type) and hasattr(function, "set_postfix"):
        return _open(function, args, kwargs)
    if name in ("trange", "tnrange", "tarange"):
        # It makes the class that its module calls `tqdm`.
        return _open(function.__globals__["tqdm"], [current().call(range, args, {})], kwargs)
    if name == "__iter__":  # Of a bar from outside.
        iterable = current().call(getattr, (args[0], "iterable"), {})
        return Bar(args[0], as_indexed(materialize(iterable)), 0)
    if name not in reports.BAR_METHODS:
        raise unsupported(function)
    if inspect.ismethod(function):  # Such as `tqdm.write`.
        args = function.__self__, *args
    return output(by_name(reports.call_bar), args[0], name, *args[1:], **kwargs)
