"""What the passes did to each loop of the source, and why not more, for `profile`."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import functions, marks
from loopgrad.runtime.profile import counter_name

_BACKWARD = "backward"


def are_wanted(op: ir.Operation) -> bool:
    """Whether the module around an op is profiled. A costly reason is worth finding only then."""
    return marks.PROFILED in functions.module_of(op).attributes


def record(loop: ir.Operation, what: str, why_not: str = "") -> None:
    """Note that a loop is "independent", became a "kernel", was "skewed", or got "threads" or
    "vectors".

    With `why_not`, note that it did not. That is a clause in a user's words, such as "it has too
    little work". The loop must still be in its module.
    """
    if are_wanted(loop) and not marks.is_over_tiles(loop):
        module, sweep = functions.module_of(loop), _BACKWARD if is_backward(loop) else "forward"
        remark = ir.Location.name(counter_name("loop", sweep, what, why_not), loop.location).attr
        module.attributes[marks.REMARKS] = ir.ArrayAttr.get([*recorded(module), remark])


def recorded(module: ir.Operation) -> list[ir.Attribute]:
    return list(module.attributes[marks.REMARKS]) if marks.REMARKS in module.attributes else []


def as_backward(location: ir.Location) -> ir.Location:
    """The location for a loop's transpose. Unlike an attribute, it outlasts rebuilding the loop."""
    if location.is_a_name():
        return ir.Location.name(location.name_str, as_backward(location.child_loc))
    return ir.Location.callsite(location, [ir.Location.name(_BACKWARD)])


def is_backward(loop: ir.Operation) -> bool:
    """Whether a loop is the transpose of one in the source. Only a profiled module can tell."""
    location = loop.location
    while location.is_a_name():
        location = location.child_loc
    return bool(location.is_a_callsite() and location.caller == ir.Location.name(_BACKWARD))
