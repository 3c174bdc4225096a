"""What a check reports when it fails. All targets lower checks with this."""

from __future__ import annotations

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.ir import walk
from loopgrad.ir.types import element_of
from loopgrad.runtime.foreign import as_plain, messages

_UNSIGNED_LESS = 6  # The predicate `ult`.


def report_of(check: ir.Operation) -> tuple[str, list[ir.Value]]:
    """A check's message and its notes.

    A bounds check reports the two sides of its comparison. So it stays a plain `cf.assert` for all
    the passes, and keeps no further value alive.
    """
    message, (condition, *notes) = check.attributes["msg"].value, walk.operands(check)
    if not notes and (with_values := messages.for_index(message)):
        test = walk.definer(condition, "arith.cmpi")
        if test is not None and test.attributes["predicate"].value == _UNSIGNED_LESS:
            if element_of(test.operands[0]) == INDEX:
                return with_values, walk.operands(test)
    return as_plain(message), notes
