"""Broadcasting an extent that is 1 only at run time.

Code that allows for that is much slower, and it is seldom needed. So a place in the source is first
compiled to assume that its extents are equal. If that fails, the call is compiled and run again.
"""

from __future__ import annotations

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from mlir import ir

from loopgrad.errors import UnitExtent
from loopgrad.ir import generic, tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, is_

needed: set[str] = set()
"""The places that must allow for it."""
assumed: WeakKeyDictionary[Builder, set[str]] = WeakKeyDictionary()
"""The places in each function that do not."""


def _is_allowed(b: Builder) -> bool:
    return bool(needed) and str(b.location) in needed


def common(b: Builder, one: Index, other: Index) -> Index:
    """The extent that two give, if they can be broadcast."""
    if isinstance(one, int) or isinstance(other, int):
        return one if isinstance(one, int) else other
    if not _is_allowed(b) or b.index.equal([one], [other]):
        return one
    return b.index.select(b.index.compare("eq", one, 1), other, one)


def explained(problem: str) -> str:
    """For a check at run time. Two shapes that are shown as (?,) would seem to agree."""
    return f"{problem}, where each ? is known only at run time" if "?" in problem else problem


def check(b: Builder, sizes: Sequence[Index], wanted: Index, problem: str) -> None:
    """Raise ValueError unless each of `sizes` is 1 or `wanted`."""
    ix, problem = b.index, explained(problem)
    for size in sizes:
        same = ix.compare("eq", size, wanted)
        if b.known(same):
            continue
        unit = ix.compare("eq", size, 1)
        if _is_allowed(b):
            b.check(b.either(same, unit), ValueError, problem)
            continue
        for each in (size, wanted):
            if not isinstance(each, int) and not ix.decide("ne", each, 1):
                assumed.setdefault(b, set()).add(str(b.location))
                b.check(b.either(same, ix.compare("ne", each, 1)), UnitExtent, problem)
        b.check(same, ValueError, problem)


def fitted(b: Builder, value: ir.Value, extents: Sequence[Index]) -> ir.Value:
    """`value` with the last of these extents, but for axes that are known to be units."""
    if not _is_allowed(b):
        return value
    sizes = tensor.extents(b, value)
    last = extents[len(extents) - len(sizes) :]
    wanted = [n if is_(n, 1) else m for n, m in zip(sizes, last, strict=True)]
    if b.index.equal(sizes, wanted):
        return value
    steps = [b.index.select(b.index.compare("eq", n, 1), 0, 1) for n in sizes]

    def body(_: list[ir.Value], at: generic.Position) -> ir.Value:
        return tensor.extract(b, value, [b.index.mul(at(k), n) for k, n in enumerate(steps)])

    return generic.emit(b, generic.Generic(wanted, [], body))
