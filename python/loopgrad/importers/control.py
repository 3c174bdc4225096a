"""Branches and loops over the bodies of a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopgrad.dtypes import BOOL, I64
from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.library.building import run
from loopgrad.frontend.library.layers.values import full
from loopgrad.frontend.library.native import materialize
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import (
    asarray,
    dtype_of,
    element_type,
    from_index,
    new_array,
    python_type,
    wrap,
)
from loopgrad.importers import routines
from loopgrad.importers.framework import Unsupported
from loopgrad.ops import elementwise
from loopgrad.staging import Native

_Values = Sequence[Any]
_UNEQUAL = "the sequences of a scan differ in length"


def _own(values: _Values) -> tuple[Any, ...]:
    """As values that share no memory, so that the tracer has no aliases to follow."""
    return tuple(x if python_type(x) else wrap(to_ir(x), element_type(x)) for x in values)


def truth(x: Any) -> Any:
    return wrap(to_ir(asarray(x).reshape(()), BOOL), BOOL)


def branch(condition: Any, then: Callable[[], _Values], otherwise: Callable[[], _Values]) -> Any:
    sides = Native(lambda: _own(then())), Native(lambda: _own(otherwise()))
    return run(routines.branch, truth(condition), *sides)


def repeat(goes_on: Callable[..., Any], step: Callable[..., _Values], state: _Values) -> Any:
    test, body = Native(lambda *xs: truth(goes_on(*xs))), Native(lambda *xs: _own(step(*xs)))
    return run(routines.repeat, test, body, _own(state))


def scan(
    step: Callable[[_Values, _Values], tuple[_Values, _Values]],
    state: _Values,
    sequences: _Values,
    reads_back: Sequence[bool] = (),
    writes_back: Sequence[bool] = (),
) -> tuple[list[Any], list[Any]]:
    """`step(state, items)` gives a new state and rows. Returns the last state and the stacks."""
    b, sequences = current().b, [*map(asarray, sequences)]
    count = from_index(elementwise.agree(b, [x.extents[0] for x in sequences], _UNEQUAL))

    def places(k: Any, flags: Sequence[bool], number: int) -> list[Any]:
        return [count - 1 - k if flags and flags[n] else k for n in range(number)]

    def body(k: Any, carried: _Values) -> tuple[Any, ...]:
        pairs = zip(sequences, places(k, reads_back, len(sequences)), strict=True)
        following, rows = step(carried, [x[place] for x, place in pairs])
        return _own(following), (*places(k, writes_back, len(rows)),), _own(rows)

    # A trial step, in a block that is thrown away, gives the rows' types.
    with b.at(b.block()):
        trial = step(state, [full(x.shape[1:], 0, x.dtype) for x in sequences])[1]
    stacks = [full((count, *np.shape(row)), 0, dtype_of(row)) for row in trial]
    return [*run(routines.scan, Native(body), count, _own(state), tuple(stacks))], stacks


def collect(
    step: Callable[[Any, Any, _Values], tuple[Any, _Values, _Values]],
    limit: Any,
    goes_on: Any,
    state: _Values,
    stacks: int,
) -> list[Any]:
    """A loop that may stop early. `step(k, flag, state)` gives a flag, a state and rows."""

    def body(k: Any, flag: Any, carried: _Values) -> tuple[Any, ...]:
        flag, following, rows = step(wrap(to_ir(k, I64), I64), flag, carried)
        return truth(flag), _own(following), _own(rows)

    last, found = run(routines.collect, Native(body), limit, truth(goes_on), _own(state))
    if isinstance(rows := materialize(found), GrownList):
        return [*last, *(new_array(x.value, x.element) for x in rows.columns())]
    if stacks and not rows:
        raise Unsupported("it never takes a step, so its stacks have no shape")
    return [*last, *(np.stack([*map(asarray, column)]) for column in zip(*rows, strict=True))]
