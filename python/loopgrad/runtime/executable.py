"""Machine code, with what is needed to call it and to explain its failures."""

from __future__ import annotations

import builtins
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from loopgrad.errors import BudgetError, ConvergenceError, DriftError, NonFiniteError, Span
from loopgrad.runtime import _native

_OWN = {x.__name__: x for x in (BudgetError, ConvergenceError, DriftError, NonFiniteError)}


class Port(NamedTuple):
    """The type of an argument or a result."""

    dtype: str
    shape: Sequence[int] | None
    """None for a scalar. An extent of -1 is dynamic."""


class Check(NamedTuple):
    message: str
    """An exception's name, a colon, and its text. Without that name it is an AssertionError.

    Each `{}` in it stands for a number that the run gives.
    """
    span: Span | None


class _Verbatim(str):
    """Text that keeps its lines in a KeyError, which shows the repr of its argument."""

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True)
class Executable:
    code: bytes
    symbol: str
    arguments: Sequence[Port]
    results: Sequence[Port]
    checks: Sequence[Check]
    kernels: Sequence[str] = ()
    plans: str = ""
    """The extents of its kernels, and a hash of the plans that were stored for such kernels."""

    def bind(
        self,
        address: int,
        owner: object,
        threads: int,
        exceptions: Mapping[str, type[BaseException]],
        memory_limit: int = 0,
    ) -> _native.Function:
        """The code loaded at `address`, which stays there while `owner` lives."""

        def explain(number: int, notes: Sequence[int] = ()) -> NoReturn:
            message, span = self.checks[number]
            for note in notes:
                message = message.replace("{}", str(note), 1)
            name, _, text = message.partition(": ")
            kind = exceptions.get(name, _OWN.get(name, getattr(builtins, name, None)))
            if not (isinstance(kind, type) and issubclass(kind, BaseException)):
                kind, text = AssertionError, message
            text = f"{text}\n{span.show()}" if span else text
            raise kind(_Verbatim(text) if issubclass(kind, KeyError) else text)

        def ports(listed: Sequence[Port]) -> list[tuple[np.dtype[Any], Sequence[int] | None]]:
            return [(np.dtype(dtype), shape) for dtype, shape in listed]

        return _native.Function(
            address,
            owner,
            ports(self.arguments),
            ports(self.results),
            explain,
            threads,
            memory_limit,
        )
