"""What the passes did to each loop of the source, and why not more, for `profile`."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import functions, marks
from loopgrad.runtime.profile import counter_name


def are_wanted(op: ir.Operation) -> bool:
    """Whether the module around an op is profiled. A costly reason is worth finding only then."""
    return marks.PROFILED in functions.module_of(op).attributes


def record(loop: ir.Operation, what: str, why_not: str = "") -> None:
    """Note that a loop became a "kernel", got "threads" or "vectors", or was "skewed".

    With `why_not`, note that it did not. That is a clause in a user's words, such as "it has too
    little work". The loop must still be in its module.
    """
    if are_wanted(loop):
        attributes = functions.module_of(loop).attributes
        sweep = "backward" if marks.BACKWARD in loop.attributes else "forward"
        remark = ir.Location.name(counter_name("loop", sweep, what, why_not), loop.location).attr
        earlier = list(attributes[marks.REMARKS]) if marks.REMARKS in attributes else []
        attributes[marks.REMARKS] = ir.ArrayAttr.get([*earlier, remark])
