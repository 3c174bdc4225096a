"""Parts of Python's standard library: `collections`, `heapq`, `bisect` and sums of `math`."""

from __future__ import annotations

import bisect
import collections
import functools
import heapq
import math
import random
from typing import Any

from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.library import native
from loopgrad.frontend.library.standard import algorithms, containers
from loopgrad.frontend.tracer.dispatch import FUNCTIONS, implements, unsupported
from loopgrad.frontend.tracer.trace import current


def _trace(model: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = [each.target if isinstance(each, GrownList) else each for each in args]
    return current().call(model, given, kwargs)


def _fold_or_trace(original: Any, model: Any, /, *args: Any) -> Any:
    if native.are_known(args) and all(isinstance(each, list | tuple) for each in args):
        return native.fold(original, args, {}, unsupported(original))
    return _trace(model, *args)


@implements(random.Random)
def _random(x: Any = None) -> Any:
    from loopgrad.frontend.library.random import python  # Importing `np.random` is slow.

    return python.make(x)


for _original, _model in {
    collections.deque: containers.Deque,
    collections.Counter: containers.Counter,
    collections.defaultdict: containers.DefaultDict,
    bisect.bisect_left: algorithms.bisect_left,
    bisect.bisect_right: algorithms.bisect_right,
    heapq.heapify: algorithms.heapify,
    heapq.heappop: algorithms.heappop,
    heapq.heappush: algorithms.heappush,
    heapq.heappushpop: algorithms.heappushpop,
    heapq.heapreplace: algorithms.heapreplace,
}.items():
    FUNCTIONS[_original] = functools.partial(_trace, _model)

FUNCTIONS[math.fsum] = functools.partial(_fold_or_trace, math.fsum, algorithms.fsum)
FUNCTIONS[math.dist] = functools.partial(_fold_or_trace, math.dist, algorithms.dist)
