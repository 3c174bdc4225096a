"""The arguments of a call that `argnums` chooses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from loopgrad.errors import CompileError
from loopgrad.frontend.tracer.trace import current


class Chosen:
    def __init__(
        self, argnums: int | tuple[int, ...], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        self._is_one = isinstance(argnums, int)
        numbers = (argnums,) if isinstance(argnums, int) else argnums
        if not all(-len(args) <= k < len(args) for k in numbers):
            raise CompileError(
                f"argnums is {argnums}, which counts from 0, but the call has only {len(args)} "
                f"positional argument{'s' * (len(args) != 1)}",
                "pass the arguments to differentiate by as positional ones",
            )
        self._numbers = [k % len(args) for k in numbers]
        self._positions = list(dict.fromkeys(self._numbers))
        self.values = tuple(args[k] for k in self._positions)
        """The chosen arguments, each only once even if `argnums` repeats it."""
        self.others = {k: x for k, x in enumerate(args) if k not in self._positions}, kwargs

    def call(self, function: Any, values: Sequence[Any], others: Any) -> Any:
        every = others[0] | dict(zip(self._positions, values, strict=True))
        return current().call(function, [every[k] for k in range(len(every))], others[1])

    def arrange(self, found: Sequence[Any]) -> Any:
        """Arrange one item for each of `values` as `argnums` is: a single one, or a tuple."""
        each = tuple(found[self._positions.index(k)] for k in self._numbers)
        return each[0] if self._is_one else each
