"""What transformations need to know about an operation, by its name."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import marks, walk

REQUESTS = ("diff.grad", "diff.vjp", "diff.jvp")
"""The ops that ask for a derivative of their callee."""

DERIVATIVES = (*REQUESTS, "diff.taylor")

TRAPPING = frozenset(
    f"arith.{name}" for name in "divsi divui remsi remui floordivsi ceildivsi ceildivui".split()
)
"""Arithmetic that can stop the process on a bad operand. It stays behind its check."""

_CHEAP_MATH = frozenset(
    f"math.{name}"
    for name in "absf absi copysign floor ceil trunc round roundeven fma sqrt rsqrt".split()
)
_PURE_DIALECTS = ("arith.", "math.", "tensor.")
_PURE = (
    "linalg.generic",
    "linalg.index",
    "sched.index",
    "sched.reduce",
    "device.view",
    "device.load",
)
_EFFECTS = frozenset(
    f"diff.{name}"
    for name in "budget enter task report rewind save restore trim iteration require".split()
)


def is_call(op: ir.Operation) -> bool:
    """Whether it is an op of `diff` that runs a function."""
    return op.name.startswith("diff.") and "callee" in op.attributes


def is_arithmetic(name: str) -> bool:
    return name.startswith(("arith.", "math."))


def is_costly(name: str) -> bool:
    """Whether a scalar op takes much longer than a load, as exp and sin do."""
    return name == "arith.remf" or (name.startswith("math.") and name not in _CHEAP_MATH)


def is_pure(op: ir.Operation) -> bool:
    """Whether an operation that is not a loop or a branch can go if its results are unused."""
    name = op.name
    if name in ("linalg.generic", "sched.kernel"):
        return len(op.results) > 0
    if name.startswith("diff."):  # A callee may have checks.
        return marks.REPEATED in op.attributes if is_call(op) else name not in _EFFECTS
    return name.startswith(_PURE_DIALECTS) or name in _PURE


def body_names(op: ir.Operation) -> set[str]:
    """The names of the operations in a generic's or a kernel's body."""
    return {inner.name for inner in walk.ops(walk.body(op))[:-1]}
