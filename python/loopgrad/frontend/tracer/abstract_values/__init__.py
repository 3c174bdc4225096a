"""Abstract values: the types that values have where run-time paths meet.

An abstract value says which parts of a value are the same on every path, and what element types and
shapes the other parts have. They form a lattice, with ANY at the bottom and `Conflict` at the top.
A *model* is one of the values that an abstract value describes: it supplies the parts marked SAME.
"""

from loopgrad.frontend.tracer.abstract_values.kinds import (
    AbstractArray,
    AbstractChoice,
    AbstractContainer,
    AbstractExit,
    AbstractOptional,
    AbstractRagged,
    AbstractReference,
    AbstractScalar,
    AbstractTensorList,
    AbstractUnion,
    AbstractValue,
    Conflict,
    abstract,
    array_avals,
    as_item,
    flag_avals,
    for_variants,
    is_ragged,
    number_avals,
    part_avals,
    show,
    without_unions,
)
from loopgrad.frontend.tracer.abstract_values.lattice import join, join_all, promote, widen
from loopgrad.frontend.tracer.abstract_values.snapshots import as_seen

__all__ = [
    "AbstractArray",
    "AbstractChoice",
    "AbstractContainer",
    "AbstractExit",
    "AbstractOptional",
    "AbstractRagged",
    "AbstractReference",
    "AbstractScalar",
    "AbstractTensorList",
    "AbstractUnion",
    "AbstractValue",
    "Conflict",
    "abstract",
    "array_avals",
    "as_item",
    "as_seen",
    "flag_avals",
    "for_variants",
    "is_ragged",
    "join",
    "join_all",
    "number_avals",
    "part_avals",
    "promote",
    "show",
    "widen",
    "without_unions",
]
