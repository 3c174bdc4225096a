"""The discardable attributes by which one pass leaves a note for a later one."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import walk

# On a module.

CHECKS_FINITE = "diff.check_finite"
"""`--differentiate` checks that each derivative is finite."""
PROFILED = "diff.profile"
"""`--differentiate` marks residuals as `STORED` or `RECOMPUTED`, and passes leave `REMARKS`."""
REMARKS = "loop.remarks"
"""What was done to the source's loops. The value has a named location for each remark."""
CHOICES = "choice.made"
"""The choices that passes have made. The value has a named location for each."""
CAREFUL = "diff.careful"
"""`--differentiate` builds careful derivatives."""
DETECTS_NAN = "diff.detects_nan"
"""A call that raises `NanDerivative` is run again with careful derivatives."""
NO_F64_ARRAYS = "device.no_f64_arrays"
"""The hardware has no f64 arrays, so derivatives must not use any for their sums."""
RAISES_LATER = "loop.raises_later"
"""`--differentiate` finishes what `--raise-loops` was asked to do. The value has its options."""
LARGE_INPUTS = "loop.large_inputs"
"""The call that was traced had a large array whose extents are symbolic."""
LAYOUT = "device.layout"
"""The module is lowered to addresses. The value describes the device's memory."""

# On a function.

SIGNATURE = "device.signature"
"""The function's type before it was lowered to addresses."""

# On other ops.

REPEATED = "diff.repeated"
"""A later op makes this call's checks again, so the call has no effects of its own."""
DIRECT = "diff.direct"
"""The solvers of this root or linear solve are exact, so nothing is scaled for them or checked."""
SYMMETRIC = "diff.symmetric"
"""This root is the value of a function whose Jacobian is symmetric. See `ir.diff.symmetric`."""
GUARD = "diff.guard"
"""This select only keeps a root's derivative finite at 0. Its result varies as the root does."""
UNDEFINED = "diff.undefined"
"""This root's derivative is NaN where it does not exist. The value is the error to raise for it."""
ANY_LENGTH = "diff.any_length"
"""The transform's length `n` is a run-time value. All its parts have `n` rows, of which those after
`n / 2` in half of a spectrum are zero, or are ignored."""
STORED = "diff.stored"
"""The op writes a residual to a stack."""
RECOMPUTED = "diff.recomputed"
"""The op computes a residual again."""
VECTORIZED = "diff.vectorized"
"""The foreign function can take a whole batch. The value is a `foreign.Batching`."""
FOR_MESSAGE = "diff.for_message"
"""The foreign call only makes a failed check's text, so an accelerator leaves it out."""
GROWS = "list.grows"
"""The branch gives a list's buffers more capacity, if its length has reached theirs."""
LIMIT = "diff.limit"
"""The check keeps a budget of this many bytes, by counting what has been pushed on tapes."""
PREFETCH = "sched.prefetch"
"""The element that lies this many beyond that of this load or store will be needed soon. A
load whose result is unused only prefetches."""
LOOP_SUM = "loop.sum"
"""This generic or `sched.reduce` is a user's loop, and must be as accurate as its order is."""
COMPENSATED = "sched.compensated"
"""The numbers of this `sched.loop`'s sums whose partial results keep their rounding errors."""
RESIDENT = "device.resident"
"""The loop runs inside one of a device's tasks."""
TILED = "loop.tiled"
"""What this loop defers runs tile by tile. The value has the steps of a tile, and the bytes of an
array by which each kernel advances at a time."""
DEFERRED = "loop.deferred"
"""In a `TILED` loop, this copy or push, or each iteration of this `scf.for`, may run later. Those
iterations are independent, cannot fail, and leave nothing but what they store. Such a loop may
hold one more, and its work must then all be in that."""
PART = "loop.part"
"""The subview is what an iteration of a `DEFERRED` loop takes of its source. For each loop of the
nest, the value has an axis or -1, how far an iteration moves along that, and the most positions
that one takes. After those of two loops comes the source's offset in a row of its buffer, or -1."""

# On an `scf.for`.

INDEPENDENT = "loop.independent"
"""The iterations may run in any order, or at once. The value has a role for each carried value."""
THREADS = "loop.threads"
"""Each iteration may be a task of its own. The loop carries only tensors whose role is disjoint."""
OVER_TAPS = "loop.over_taps"
"""The loop is the transpose of a sliding window. Each iteration adds the terms of some taps."""
LANES = "loop.lanes"
"""So many of an independent loop's iterations run at once, across SIMD lanes."""
LEAST_TRIPS = "loop.least_trips"
"""With fewer trips, or with huge private arrays, a loop that has `LANES` runs as scalar code."""
LEAST_LANES = "loop.least_lanes"
"""If fewer lanes are active in its inner loops, on average, a stretch runs as scalar code."""
RESTARTS = "loop.restarts"
"""If a sum overflows in its lanes, the loop starts again as scalar code."""
FALLBACK = "loop.fallback"
"""The loop is a raised, skewed or versioned nest as it was written, and seldom runs. This is the
name of its location, which outlasts the passes that rebuild it."""
SKEWED = "loop.skewed"
"""The loop is part of a skewed nest, or of its transpose. This too is the name of its location."""
OVER_TILES = "loop.over_tiles"
"""The loop computes large intermediates a tile at a time, so no pass should store its values for
all iterations. A branch around it has the mark too. This is the name of its location."""
ORDERED = "loop.ordered"
"""The loop must round as its steps do one after another. This too is the name of its location."""


def reruns_on_nan(module: ir.Operation) -> bool:
    """Whether a NaN in a derivative is only a reason to run the module's careful code."""
    return DETECTS_NAN in module.attributes and CAREFUL not in module.attributes


def as_fallback(loop: ir.Operation) -> ir.Operation:
    """Mark a loop, and those inside it, as a `FALLBACK`."""
    for op in (loop, *walk.find(walk.body(loop), "scf.for")):
        op.location = ir.Location.name(FALLBACK, op.location)
    return loop


def as_over_tiles(op: ir.Operation) -> None:
    op.location = ir.Location.name(OVER_TILES, op.location)


def keep_order(loop: ir.Operation) -> None:
    loop.location = ir.Location.name(ORDERED, loop.location)


def _is_named(op: ir.Operation, name: str) -> bool:
    return bool(op.location.is_a_name() and op.location.name_str == name)


def is_skewed(op: ir.Operation) -> bool:
    return _is_named(op, SKEWED)


def is_fallback(op: ir.Operation) -> bool:
    return _is_named(op, FALLBACK)


def is_over_tiles(op: ir.Operation) -> bool:
    return op.name.startswith("scf.") and _is_named(op, OVER_TILES)


def is_ordered(op: ir.Operation) -> bool:
    return _is_named(op, ORDERED)


def is_parallel(op: ir.Operation) -> bool:
    """Whether an op is a loop whose iterations may run at once."""
    return INDEPENDENT in op.attributes or THREADS in op.attributes


def is_deferred(op: ir.Operation) -> bool:
    """Whether an op is directly inside a deferred loop."""
    return DEFERRED in op.parent.operation.attributes


def is_resident(op: ir.Operation) -> bool:
    """Whether an op is inside a resident loop."""
    return any(RESIDENT in outer.attributes for outer in walk.enclosing(op))


def in_iteration(number: int | str, line: int | None) -> str:
    """Part of a message of `check_finite`. In an unrolled loop it is also the locations' name."""
    return f", in iteration {number}" + (f" of the loop at line {line}" if line else "")
