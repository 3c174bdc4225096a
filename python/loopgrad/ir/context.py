"""The process's MLIR context, and caches of what is uniqued in a context."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from mlir import ir
from mlir.dialects._ods_common import _cext

from loopgrad.ir import _compiler, headroom
from loopgrad.support import collector

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Tracing and passes recurse once for each level of nesting, through a dozen frames or so.
_RECURSION_LIMIT = 20_000

_lock = threading.RLock()
_own: ir.Context | None = None
_caches: list[Any] = []
_serving: ir.Context | None = None
"""The context whose types and attributes are in the caches, unless that is our own."""
_foreign_contexts: list[ir.Context] = []
"""Those of loopgrad-opt. The bindings would destroy each with its last wrapper."""
_users_limit = 0
"""Python's recursion limit before it was last raised here."""
_is_raised = False

# A child must not inherit a context that another thread is halfway through changing.
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)

_cext.globals.append_dialect_search_prefix("loopgrad.ir.dialects")


def cached(function: _Function) -> _Function:
    """Memoize a function that takes or returns types or attributes of the current context."""
    wrapper = functools.cache(function)
    _caches.append(wrapper)
    return cast(_Function, wrapper)


def _own_context() -> ir.Context:
    global _own
    if _own is None:
        context = ir.Context(load_on_create_dialects=[])
        context.enable_multithreading(False)
        _compiler.load_dialects(context)
        _own = context
    return _own


def recursion_limit() -> int:
    """Python's recursion limit as the user set it, also while some thread compiles."""
    was_raised, limit = _is_raised, sys.getrecursionlimit()
    return _users_limit if limit == _RECURSION_LIMIT and (was_raised or _is_raised) else limit


@contextmanager
def _deep_stack() -> Iterator[None]:
    global _users_limit, _is_raised
    limit = sys.getrecursionlimit()
    if limit >= _RECURSION_LIMIT:
        yield
        return
    _users_limit, _is_raised = limit, True
    sys.setrecursionlimit(_RECURSION_LIMIT)
    try:
        yield
    finally:
        sys.setrecursionlimit(recursion_limit())
        _is_raised = False


@contextmanager
def _without_overheads() -> Iterator[None]:
    """Turn off the loading of op classes, and Python's cycle collector.

    The bindings' op classes are slow to import and to instantiate, and nothing here uses them. The
    collector would keep walking the objects that a pass is working on.
    """
    prefixes = _cext.globals.dialect_search_modules
    _cext.globals.dialect_search_modules = []
    try:
        with collector.paused():
            yield
    finally:
        _cext.globals.dialect_search_modules = prefixes


def _clear_caches() -> None:
    for cache in _caches:
        cache.cache_clear()


@contextmanager
def _caching_for(context: ir.Context) -> Iterator[None]:
    """Make the `cached` functions serve a context. Between compiles they serve our own."""
    global _serving
    outer, _serving = _serving, None if context is _own else context
    if _serving is outer:
        yield
        return
    if _serving is not None:
        _foreign_contexts.append(_serving)
    _clear_caches()
    try:
        yield
    finally:
        _clear_caches()
        _serving = outer


@contextmanager
def compiling(context: ir.Context | None = None) -> Iterator[None]:
    """Enter a context, which is our own by default. One thread compiles at a time."""
    if context is None and ir.Context.current is None:
        headroom.require()
    with (
        _lock,
        context or _own_context() as entered,
        _caching_for(entered),
        ir.Location.unknown(),
        _deep_stack(),
        _without_overheads(),
    ):
        yield
