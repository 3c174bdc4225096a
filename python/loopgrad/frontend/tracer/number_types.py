"""The types that one number may have on different paths, and which types can hold them all."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from loopgrad.dtypes import BOOL, F64, I32, I64, INDEX, U64, DType, promote
from loopgrad.ir.index import HIGHEST, LOWEST

_PYTHON_ORDER = [BOOL, INDEX, F64]


@dataclass(frozen=True)
class Variant:
    """A type of NumPy's, or of Python's if `weak`."""

    element: DType
    weak: bool
    constant: Any = field(default=None, compare=False)
    """Its one value, if that is known."""
    _shown: str = field(init=False)

    def __post_init__(self) -> None:
        # Unlike `==`, this tells 0.0 from -0.0 and finds NaN equal to itself.
        object.__setattr__(self, "_shown", repr(self.constant))

    @property
    def is_huge(self) -> bool:
        """Whether it is a constant Python int that does not fit in 64 bits."""
        return type(self.constant) is int and not LOWEST <= self.constant <= HIGHEST

    @property
    def is_wide_integer(self) -> bool:
        """Whether it may be an integer that float64 would round."""
        is_known = self.constant is not None and _keeps(F64, self.constant)
        return self.element in (INDEX, I64, U64) and not is_known

    @property
    def stand_in(self) -> Any:
        """What `dtypes.promote` takes for it."""
        return self.element.numpy.type(0).item() if self.weak else self.element

    @property
    def _kind(self) -> tuple[str, bool, bool]:
        # A float and a float64 give the same values, so they need not be told apart.
        name = self.element.name if self.element.kind == "u" else self.element.spelling
        return name, self.weak and self.element != F64, self.is_huge


def cast(number: Any, element: DType) -> Any:
    """A constant in a type, which may round it or wrap it around."""
    if type(number) is int and not LOWEST <= number <= HIGHEST:
        number = float(number) if element.is_float else number % (2**64 if element == U64 else 2)
    with np.errstate(all="ignore"):
        return np.array(number).astype(element.numpy)[()]


def _keeps(element: DType, number: Any) -> bool:
    exact = number.item() if isinstance(number, np.generic) else number
    return bool(cast(number, element).item() == exact or exact != exact)


def _rounds(element: DType, number: Any) -> bool:
    """Whether a float type holds a number to its full precision, without overflow or underflow."""
    limits = element.finfo
    return float(limits.tiny) <= abs(float(number)) <= float(limits.max)


def merged(variants: Iterable[Variant]) -> tuple[Variant, ...]:
    """One variant for each kind among these, in a fixed order."""
    found: dict[Any, Variant] = {}
    for variant in variants:
        other = found.setdefault(variant._kind, variant)
        if other != variant:
            del found[variant._kind]
            abstract = Variant(variant.element, variant.weak and other.weak)
            found[abstract._kind] = abstract
    return tuple(found[kind] for kind in sorted(found, key=lambda kind: (not kind[1], kind)))


def matching(variants: Sequence[Variant], own: Variant) -> Variant:
    """The variant among merged ones into which `own` was merged."""
    kinds = own._kind, Variant(own.element, own.weak)._kind
    return next(each for kind in kinds for each in variants if each._kind == kind)


def _common(stand_ins: Iterable[Any]) -> DType:
    try:
        return promote(*stand_ins)
    except np.exceptions.DTypePromotionError:  # NumPy has no rule for bfloat16 with some types.
        return F64


def promoted(variants: Sequence[Variant]) -> DType:
    """NumPy's promotion, in which Python numbers are weak. The result may not hold those."""
    if all(each.weak for each in variants):
        return max((each.element for each in variants), key=_PYTHON_ORDER.index)
    return _common([each.stand_in for each in variants])


def holds(element: DType, variant: Variant) -> bool:
    """Whether a type has every value of a variant."""
    if variant.constant is not None:
        return _keeps(element, variant.constant)
    if variant.is_wide_integer:
        return element.stored_as == variant.element.stored_as
    return bool(np.can_cast(variant.element.numpy, element.numpy))


def deciding(variants: Sequence[Variant], *, may_round: bool = False) -> list[Variant]:
    """The variants that decide the type.

    Constants do not if the others' type holds them, such as the 0 that a sum starts from. They do
    widen a bool or an int32, to Python's own width.
    """
    varying = [each for each in variants if each.constant is None]
    if varying and (element := _widest(varying)) not in (BOOL, I32, I64, INDEX):
        may_round &= element.is_float
        constants = (each.constant for each in variants if each.constant is not None)
        if all(_keeps(element, x) or (may_round and _rounds(element, x)) for x in constants):
            return varying
    return list(variants)


def _widest(variants: Sequence[Variant]) -> DType:
    if all(each.weak for each in variants):
        return promoted(variants)
    return _common([each.element for each in variants])


@functools.lru_cache(maxsize=1024)
def single(variants: tuple[Variant, ...]) -> Variant:
    """The type to use where only one is allowed. It narrows none of the variants."""
    chosen = deciding(variants)
    is_weak = all(each.weak for each in variants)
    element = _widest(variants if is_weak else chosen)
    return Variant(I64 if element == INDEX and not is_weak else element, is_weak)
