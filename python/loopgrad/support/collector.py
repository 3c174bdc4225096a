"""Pausing Python's cycle collector, which keeps walking the objects of a large job."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def paused() -> Iterator[None]:
    collects = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collects:
            gc.enable()


@contextmanager
def importing() -> Iterator[None]:
    """As `paused`, for objects that will all stay. They go to the oldest generation unexamined."""
    with paused():
        count = len(sys.modules)
        yield
        if len(sys.modules) > count and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
