"""Raising an exception whose message has run-time values. `runtime.foreign.messages` shows it."""

from __future__ import annotations

from typing import Any, NoReturn

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.frontend.control.exceptions import Catching
from loopgrad.frontend.foreign import expressions, strings
from loopgrad.frontend.tracer.text import Text
from loopgrad.frontend.tracer.trace import current
from loopgrad.ir import marks
from loopgrad.ir.types import element_of, is_tensor, scalar_type
from loopgrad.runtime.executable import MAX_NOTES
from loopgrad.runtime.foreign import messages


def _note(value: ir.Value) -> ir.Value:
    b, element = current().b, element_of(value)
    if element.is_float:
        value = b.value("arith.bitcast", [value], scalar_type(element.with_kind("i")))
    return b.convert(value, INDEX)


def message_of(args: tuple[Any, ...]) -> Any:
    """The text of an exception that has these arguments."""
    return strings.text(str, args[0] if len(args) == 1 else args or "")


def fail(error: type[BaseException], message: Any, catching: Catching) -> NoReturn:
    """End this path with an exception. A handler that catches it gets the message in a variable."""
    if not isinstance(message, Text):
        current().fail(error, message)
    if (cell := catching.message_cell(error)) is not None:
        cell.set(message)
        current().fail(error, cell)
    operands = expressions.Operands()
    expression, values = operands.expression(message), operands.outputs
    scalars = [number for number, value in enumerate(values) if not is_tensor(value)]
    try:
        encoded = expression.encoded()
    except TypeError:
        encoded = None
    notes = []
    if encoded is None or len(scalars) < len(values) or len(scalars) > MAX_NOTES:
        notes = expressions.call(messages.prepare, expression, values, scalars=[INDEX])
        notes[0].owner.attributes[marks.FOR_MESSAGE] = ir.UnitAttr.get()
    noted = scalars[: MAX_NOTES - len(notes)]
    text = messages.describe(encoded, noted, has_ticket=bool(notes))
    current().fail(error, text, [*notes, *(_note(values[number]) for number in noted)])
