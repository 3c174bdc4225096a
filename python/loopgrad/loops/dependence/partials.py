"""The roles of an independent loop's carried values, and how partial results are combined.

Any subset of the iterations may run, in increasing order, from the values that `start` gives.
`combine` then joins the loop's initial values and the results of such subsets, in any order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import generic, marks
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of

REDUCTIONS = ("add", "mul", "max", "min", "and", "or")
"""These mean what they do for a generic, so "max" of floats is `arith.maximumf`."""
SELECTIONS = ("argmax", "argmin", "with", "order")


class Role(NamedTuple):
    """What a carried value is to a loop whose iterations are independent.

    | Kind | Meaning |
    |---|---|
    | disjoint | A tensor of which no iteration touches an element that another writes |
    | One of `REDUCTIONS` | A scalar or a tensor that terms are combined into, and nothing reads |
    | argmax, argmin | A scalar that a better candidate replaces, which NaN never is |
    | with | A scalar that is replaced whenever its leader is |
    | order | The same, and of two equally good leaders the one with the lower order wins |
    | induction | A scalar with a closed form |
    | private | A scalar that no iteration reads, or a tensor that is scratch space |
    | last | A scalar that some iterations replace, and none reads |

    A marked loop has none of the last three, and only a marked loop has an order.
    """

    kind: str
    leader: int | None = None
    """The number of the carried value that this one goes with."""
    keeps_first: bool = True
    """For the analysis's argmax or argmin: whether the first of equal candidates is kept."""

    def __str__(self) -> str:
        return self.kind if self.leader is None else f"{self.kind} {self.leader}"


def mark(loop: ir.Operation, roles: Sequence[Role]) -> None:
    names = [ir.StringAttr.get(str(role)) for role in roles]
    loop.attributes[marks.INDEPENDENT] = ir.ArrayAttr.get(names)


def roles_of(loop: ir.Operation) -> list[Role] | None:
    """The roles of a marked loop. None if it has no mark, or carries other values by now."""
    if marks.INDEPENDENT not in loop.attributes:
        return None
    names = [each.value.partition(" ") for each in loop.attributes[marks.INDEPENDENT]]
    roles = [Role(kind, int(leader) if leader else None) for kind, _, leader in names]
    return roles if len(roles) == len(loop.results) else None


def start(b: Builder, role: Role, init: ir.Value) -> ir.Value:
    """The scalar that a partial result starts from. For a reduced tensor, that of each element."""
    if role.kind not in REDUCTIONS:
        return init
    element = element_of(init)
    is_sum = role.kind == "add" and element.is_float  # Only -0.0 leaves every float as it is.
    return b.constant(-0.0 if is_sum else generic.neutral(role.kind, element), element)


def combine(
    b: Builder, roles: Sequence[Role], lefts: Sequence[ir.Value], rights: Sequence[ir.Value]
) -> list[ir.Value]:
    """Join two partial results, of scalars or of vectors. A disjoint value is the left one."""
    wins: dict[int | None, ir.Value] = {}
    for k, role in enumerate(roles):
        if role.kind in ("argmax", "argmin"):
            wins[k] = b.compare("gt" if role.kind == "argmax" else "lt", rights[k], lefts[k])
    for role, left, right in zip(roles, lefts, rights, strict=True):
        if role.kind == "order" and role.leader is not None:
            is_tied = b.compare("eq", lefts[role.leader], rights[role.leader])
            is_earlier = b.both(is_tied, b.compare("lt", right, left))
            wins[role.leader] = b.either(wins[role.leader], is_earlier)
    joined = []
    for k, (role, left, right) in enumerate(zip(roles, lefts, rights, strict=True)):
        if role.kind in SELECTIONS:
            joined.append(b.select(wins[k if role.leader is None else role.leader], right, left))
        else:
            is_reduced = role.kind in REDUCTIONS
            joined.append(generic.combine(b, role.kind, left, right) if is_reduced else left)
    return joined
