"""Random integers, choices and permutations. Derivatives pass through the chosen elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad.dtypes import I64, DType
from loopgrad.errors import CompileError
from loopgrad.frontend.library.arguments import axis_of
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.random.distributions import methods
from loopgrad.frontend.library.random.streams import (
    Stream,
    by_method,
    extents_for,
    finished,
    is_legacy,
    natively,
    spread,
)
from loopgrad.frontend.tracer.conversions import to_extent
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Array, asarray, element_for, from_index
from loopgrad.ir.index import Index, wrapped


def _is_empty(extents: Sequence[Index]) -> Any:
    """NumPy checks no bounds then."""
    return math.prod(map(from_index, extents)) == 0


def _between(self: Stream, low: Any, last: Any, extents: Sequence[Index], element: DType) -> Any:
    """Integers from `low` to `last`, inclusive, which are Python's or in int64."""
    is_empty = _is_empty(extents)
    require(np.all(low <= last) | is_empty, ValueError, "low >= high")
    for holds, name in ((low >= element.lowest, "low"), (last <= element.highest, "high")):
        require(np.all(holds) | is_empty, ValueError, f"{name} is out of bounds for {element.name}")
    if element.bits < 32:  # NumPy cuts several of these from each 32 bits.
        name = "randint" if is_legacy(self) else "integers"
        given = {"low": low, "high": last + 1}
        return by_method(self, name, given, extents, element, dtype=element.name)
    bounds = [
        wrapped(x) if isinstance(x, int) else spread(x, extents, I64) for x in (low, last - low)
    ]
    loop = "masked" if is_legacy(self) else "bounded"
    found = natively(self, "integers", loop, "bounded_uint64_fill", bounds, extents, I64)
    return found.astype(element.numpy)


@methods("integers")
def _integers(
    self: Stream,
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = np.int64,
    endpoint: Any = False,
) -> Any:
    if (element := element_for(dtype)).numpy.kind not in "biu":
        raise CompileError(f"random integers cannot be {element.name}", "use `.astype(...)`")
    low, high = (0, low) if high is None else (low, high)
    is_constant = all(isinstance(x, int | np.integer) for x in (low, high))
    extents = extents_for(size, *(() if is_constant else (low, high)))
    low, high = (int(x) if is_constant else spread(x, extents, I64) for x in (low, high))
    found = _between(self, low, high if endpoint else high - 1, extents, element)
    return finished(found, size) if dtype is int or size is not None else found


@methods("randint")
def _randint(self: Stream, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
    return _integers(self, low, high, size, dtype)


def _probabilities(p: Any, count: Any) -> Any:
    if (p := asarray(p)).ndim != 1:
        raise CompileError("p must be 1-dimensional", "flatten it with `.ravel()`")
    tolerance = float(np.finfo(p.dtype if p.element.is_float else np.float64).eps) ** 0.5
    given, p = p, p.astype(np.float64)
    require(p.shape[0] == count, ValueError, "a and p must have same size")
    require(~np.isnan(np.sum(p)), ValueError, "probabilities contain NaN")
    require(p >= 0, ValueError, "probabilities are not non-negative")
    require(np.abs(np.sum(p) - 1) <= tolerance, ValueError, "probabilities do not sum to 1")
    return given


def _population(a: Any, axis: Any) -> tuple[Any, Any, int]:
    """The array to take from (None for a range), its length, and the axis."""
    if np.ndim(a) == 0:
        return None, asarray(a)[()] if isinstance(a, Array) else a, 0
    axis = axis_of(axis, (a := asarray(a)).ndim)
    return a, a.shape[axis], axis


@methods("choice", takes_complex=True)
def _choice(
    self: Stream,
    a: Any,
    size: Any = None,
    replace: Any = True,
    p: Any = None,
    axis: Any = 0,
    shuffle: Any = True,
) -> Any:
    (items, count, axis), extents = _population(a, axis), extents_for(size)
    if asarray(count).dtype.kind not in "iu" or (is_legacy(self) and np.ndim(a) > 1):
        raise CompileError("`a` must be an integer or a vector", "choose an index instead")
    require(
        (count > 0) | _is_empty(extents),
        ValueError,
        "a cannot be empty unless no samples are taken",
    )
    weights = {} if p is None else {"p": _probabilities(p, count)}
    if not replace and is_legacy(self) and not weights:
        shape = [*map(from_index, extents)]
        wanted = math.prod(shape)
        require(wanted <= count, ValueError, "cannot take a larger sample than the population")
        places = np.reshape(_permutation(self, count)[:wanted], shape)[()]
    elif not replace:
        options = {"replace": False, **({} if is_legacy(self) else {"shuffle": bool(shuffle)})}
        places = by_method(self, "choice", {"a": count, **weights}, extents, I64, (), **options)
    elif weights:
        sums = np.cumsum(weights["p"].astype(np.float64))
        places = natively(self, "choice", "weighted", None, [sums], extents, I64)
    else:
        places = _between(self, 0, count - 1, extents, I64)
    if items is None:
        return finished(places, size)
    found = np.take(items, places, axis)
    return found if size is None else asarray(found)


def _order(self: Stream, *extents: Index) -> Any:
    """A permutation along the last axis, at each position along the others."""
    length = from_index(extents[-1])
    return natively(self, "permutation", "permutation", "interval", [length], extents, I64)


@methods("permutation", takes_complex=True)
def _permutation(self: Stream, x: Any, axis: Any = 0) -> Any:
    items, count, axis = _population(x, axis)
    if items is None:
        return _order(self, current().b.index.max(to_extent(count), 0))
    return np.take(items, _order(self, items.extents[axis]), axis)


@methods("shuffle", takes_complex=True)
def _shuffle(self: Stream, x: Any, axis: Any = 0) -> None:
    if not (isinstance(x, Array) and x.ndim):
        raise CompileError("only an array or a list can be shuffled", "use `permutation`")
    x[...] = _permutation(self, x, axis)


@methods("permuted", takes_complex=True)
def _permuted(self: Stream, x: Any, *, axis: Any = None) -> Any:
    if (x := asarray(x)).ndim != 1 and axis is None:
        raise CompileError(
            "without an axis, `permuted` depends on the array's order in memory",
            "write `rng.permutation(x.ravel()).reshape(x.shape)`",
        )
    rows = np.moveaxis(x, axis := axis_of(axis or 0, x.ndim), -1)
    return np.moveaxis(np.take_along_axis(rows, _order(self, *rows.extents), -1), -1, axis)
