"""Dynamic broadcasting: broadcasting an extent that turns out to be 1 only at run time.

Code that supports it is much slower, and is seldom needed. So an operation first assumes that its
run-time extents are equal, and raises `UnitExtent` if one is a 1 that should broadcast. The driver
then traces the function again, with the operation's location in `Builder.broadcast_sites`.
"""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.errors import UnitExtent
from loopgrad.ir import generic, tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, is_


def _is_enabled(b: Builder) -> bool:
    return bool(b.broadcast_sites) and str(b.location) in b.broadcast_sites


def common_extent(b: Builder, one: Index, other: Index) -> Index:
    """The result of broadcasting two extents, assuming that they are compatible."""
    if isinstance(one, int) or isinstance(other, int):
        return one if isinstance(one, int) else other
    if not _is_enabled(b) or b.index.equal([one], [other]):
        return one
    return b.index.select(b.index.compare("eq", one, 1), other, one)


def run_time_message(problem: str) -> str:
    """The message of a run-time check. Two shapes that are shown as (?,) would seem to agree."""
    return f"{problem}, where each ? is known only at run time" if "?" in problem else problem


def check(b: Builder, sizes: Sequence[Index], wanted: Index, problem: str) -> None:
    """Raise ValueError at run time unless each of `sizes` is 1 or `wanted`."""
    ix, problem = b.index, run_time_message(problem)
    for size in sizes:
        same = ix.compare("eq", size, wanted)
        if b.known(same):
            continue
        unit = ix.compare("eq", size, 1)
        if _is_enabled(b):
            b.check(b.either(same, unit), ValueError, problem)
            continue
        for each in (size, wanted):
            if not isinstance(each, int) and not ix.decide("ne", each, 1):
                b.no_broadcast_sites.add(str(b.location))
                b.check(b.either(same, ix.compare("ne", each, 1)), UnitExtent, problem)
        b.check(same, ValueError, problem)


def expand(b: Builder, value: ir.Value, extents: Sequence[Index]) -> ir.Value:
    """Broadcast the run-time extents of `value` to the trailing `extents`. A static 1 stays 1."""
    if not _is_enabled(b):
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
