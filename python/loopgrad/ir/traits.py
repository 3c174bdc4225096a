"""The properties of ops that passes decide by.

Memory effects and speculatability come from ODS, by way of MLIR. `TABLE` has what ODS cannot say.
The default for each property is the safe one, so an op needs a row only to claim something.
"""

from __future__ import annotations

import enum
import functools
from dataclasses import dataclass

from mlir import ir

from loopgrad.ir import _compiler, walk


class Derivative(enum.Enum):
    """How an op's results depend on its floating-point operands."""

    BY_RULE = enum.auto()
    """As its rule in `autodiff` says. If it has none, differentiating it is an error."""
    LINEAR = enum.auto()
    """Linearly, in all of them at once. So its tangent is the same op on their tangents."""
    PIECEWISE_LINEAR = enum.auto()
    """As its rule says, with second derivatives of zero."""
    ZERO = enum.auto()
    """Not at all, or only in steps. So it is with an op that has no floating-point results."""
    EXPANDED = enum.auto()
    """`--differentiate` replaces it by other ops, and differentiates those."""
    FORBIDDEN = enum.auto()
    """A function that holds it cannot be differentiated, whatever its operands are."""


class Batching(enum.Enum):
    """How `vmap` runs an op on a batch."""

    LOOP = enum.auto()
    """In a loop over the batch elements, which is right for any op."""
    ELEMENTWISE = enum.auto()
    """As the body of a generic."""
    SAME_OP = enum.auto()
    """On whole batches, since it does not look into its operands."""
    BY_RULE = enum.auto()
    """As its rule in `autodiff.vmap` says."""


class Calling(enum.Enum):
    """How an op of `diff` runs its callee."""

    BY_RULE = enum.auto()
    """As its rules say, on any values."""
    DIRECT = enum.auto()
    """On its operands, so that its derivative is the callee's, argument for argument."""
    ITERATED = enum.auto()
    """On its first operands, and then again with the callee's results as the first arguments."""
    RECURSIVE = enum.auto()
    """On its operands, and on whatever the callee passes to itself."""
    DIFFERENTIATED = enum.auto()
    """On its first operands, and it gives derivatives of the callee too."""


@dataclass(frozen=True)
class Traits:
    derivative: Derivative = Derivative.BY_RULE
    batching: Batching = Batching.LOOP
    is_costly: bool = False
    """A scalar op that takes much longer than a load, as exp and sin do."""
    can_trap: bool = False
    """A bad operand can stop the process, even if ODS calls the op speculatable."""
    is_instrumentation: bool = False
    """It only serves a profile, so its effects must not change how other ops are compiled."""
    calling: Calling = Calling.BY_RULE
    allows_dynamic_shapes: bool = False
    """A call of `diff` that checks at run time whatever extents must agree."""
    is_lowered_call: bool = False
    """A call of `diff` that stays a call, for the targets to lower."""


def _rows(dialect: str, names: str, traits: Traits) -> dict[str, Traits]:
    return {f"{dialect}.{name}": traits for name in names.split()}


def _scalar(derivative: Derivative, *, is_costly: bool = False, can_trap: bool = False) -> Traits:
    return Traits(derivative, Batching.ELEMENTWISE, is_costly, can_trap)


def _call(
    derivative: Derivative,
    calling: Calling,
    batching: Batching = Batching.LOOP,
    *,
    dynamic: bool = False,
) -> Traits:
    return Traits(derivative, batching, calling=calling, allows_dynamic_shapes=dynamic)


_BY_RULE, _LINEAR, _ZERO = Derivative.BY_RULE, Derivative.LINEAR, Derivative.ZERO
_PIECEWISE, _EXPANDED = Derivative.PIECEWISE_LINEAR, Derivative.EXPANDED

TABLE: dict[str, Traits] = {
    # Scalars.
    **_rows("arith", "addf subf negf extf truncf select", _scalar(_LINEAR)),
    **_rows("arith", "maximumf minimumf maxnumf minnumf", _scalar(_PIECEWISE)),
    **_rows("arith", "remf", _scalar(_PIECEWISE, is_costly=True)),
    **_rows("arith", "constant cmpf cmpi fptosi fptoui sitofp uitofp", _scalar(_ZERO)),
    **_rows("arith", "extsi extui trunci index_cast index_castui", _scalar(_ZERO)),
    **_rows("arith", "addi subi muli maxsi maxui minsi minui", _scalar(_ZERO)),
    **_rows("arith", "andi ori xori shli shrsi shrui", _scalar(_ZERO)),
    **_rows("arith", "divsi divui remsi remui", _scalar(_ZERO, can_trap=True)),
    **_rows("arith", "floordivsi ceildivsi ceildivui", _scalar(_ZERO, can_trap=True)),
    **_rows("math", "fma sqrt rsqrt", _scalar(_BY_RULE)),
    **_rows("math", "absf copysign", _scalar(_PIECEWISE)),
    **_rows("math", "absi floor ceil trunc round roundeven", _scalar(_ZERO)),
    **_rows("math", "ipowi ctlz cttz ctpop isnormal", _scalar(_ZERO, is_costly=True)),
    # Tensors.
    **_rows("tensor", "extract extract_slice", Traits(_LINEAR, Batching.BY_RULE, can_trap=True)),
    **_rows("tensor", "insert insert_slice", Traits(_LINEAR, Batching.BY_RULE, can_trap=True)),
    **_rows("tensor", "cast collapse_shape expand_shape", Traits(_LINEAR, Batching.BY_RULE)),
    **_rows("tensor", "dim", Traits(_ZERO, Batching.BY_RULE)),
    **_rows("tensor", "empty", Traits(_ZERO)),
    **_rows("linalg", "generic", Traits(_BY_RULE, Batching.BY_RULE)),
    **_rows("linalg", "index", Traits(_ZERO)),
    **_rows("diff", "fft", Traits(_LINEAR, Batching.BY_RULE)),
    # Terminators. The op around each passes on the derivatives of its operands.
    **_rows("scf", "yield condition", Traits(_ZERO)),
    **_rows("linalg", "yield", Traits(_ZERO)),
    **_rows("func", "return", Traits(_ZERO)),
    # Checks.
    **_rows("cf", "assert", Traits(_ZERO, Batching.BY_RULE)),
    **_rows("diff", "require", Traits(_ZERO, Batching.BY_RULE)),
    **_rows("diff", "iteration", Traits(_ZERO)),
    # Calls. One with a `Composite` needs no row for its derivative.
    **_rows("diff", "grad vjp jvp", _call(_BY_RULE, Calling.DIFFERENTIATED, dynamic=True)),
    **_rows("diff", "taylor", _call(_EXPANDED, Calling.DIFFERENTIATED)),
    **_rows("diff", "map", _call(_EXPANDED, Calling.DIRECT, dynamic=True)),
    **_rows("diff", "recurse", _call(_EXPANDED, Calling.RECURSIVE, dynamic=True)),
    **_rows("diff", "linear", _call(_EXPANDED, Calling.BY_RULE)),
    **_rows("diff", "checkpoint", _call(_BY_RULE, Calling.DIRECT, Batching.BY_RULE, dynamic=True)),
    **_rows("diff", "fixed_point reversible", _call(_BY_RULE, Calling.ITERATED)),
    # Stopped gradients, and tapes.
    **_rows("diff", "stop_gradient", Traits(_ZERO, Batching.SAME_OP)),
    **_rows("diff", "tape push pop", Traits(_LINEAR, Batching.SAME_OP)),
    **_rows("diff", "trim", Traits(_LINEAR)),
    # Replays. Floats pass through a budget's checkpoints, where activity analysis cannot see them.
    **_rows("diff", "budget enter task report rewind", Traits(_ZERO)),
    **_rows("diff", "save restore", Traits(Derivative.FORBIDDEN)),
    **_rows("diff", "invoke", Traits(Derivative.FORBIDDEN, is_lowered_call=True)),
    # Foreign calls. Their derivatives come from the custom rules around them.
    **_rows("diff", "foreign", Traits(_BY_RULE, Batching.BY_RULE)),
    # Profiles.
    **_rows("sched", "clock count_kernel count_residual", Traits(_ZERO, is_instrumentation=True)),
}

_DEFAULTS = {"arith": _scalar(_BY_RULE), "math": _scalar(_BY_RULE, is_costly=True)}
"""For the ops of a dialect that have no row."""
_NO_CLAIMS = Traits()

CHECKS = ("cf.assert", "diff.require")
"""The ops that raise an error unless their first operand holds."""

DERIVATIVE_OPS = ("diff.grad", "diff.vjp", "diff.jvp")
"""The ops that ask for a derivative of their callee."""

DIFFERENTIATING = tuple(
    name for name, row in TABLE.items() if row.calling is Calling.DIFFERENTIATED
)
"""The ops that differentiate their callee, to any order."""

SLOW = ("arith.divf", "math.sqrt", "math.rsqrt")
"""The instructions that take several times as long as a product."""

INTEGER_DIVISIONS = frozenset(
    name for name, row in TABLE.items() if name.startswith("arith.") and row.can_trap
)

EXTREMA = ("arith.maximumf", "arith.minimumf", "arith.maxnumf", "arith.minnumf")


def of(name: str) -> Traits:
    return TABLE.get(name) or _DEFAULTS.get(name.partition(".")[0], _NO_CLAIMS)


def is_arithmetic(name: str) -> bool:
    return name.startswith(("arith.", "math."))


def is_costly(name: str) -> bool:
    return of(name).is_costly


def is_linear(name: str) -> bool:
    return of(name).derivative is Derivative.LINEAR


def is_call(op: ir.Operation) -> bool:
    """Whether it is an op of `diff` that runs a function."""
    return op.name.startswith("diff.") and "callee" in op.attributes


def body_names(op: ir.Operation) -> set[str]:
    """The names of the operations in a generic's or a kernel's body."""
    return {inner.name for inner in walk.ops(walk.body(op))[:-1]}


def body_can_trap(op: ir.Operation) -> bool:
    """Whether a generic or a kernel relies on the checks that come before it."""
    return any(of(name).can_trap for name in body_names(op))


# Effects.

# The bits of `_compiler.memory_effects`. An op that declares no effects may have them all, and
# raising an error counts as a write.
_READ, _WRITE, _ALLOCATE, _FREE = 1, 2, 4, 8

_FIXED_EFFECTS = ("arith.", "math.", "tensor.", "memref.", "cf.", "diff.", "sched.", "device.")
"""In these dialects, the effects of an op that runs no other code follow from its name."""
_effects_by_name: dict[str, int] = {}


def _has_none_of(op: ir.Operation, unwanted: int) -> bool:
    """Loops and branches never qualify. A loop may not end, and passes work inside both."""
    name = op.name
    effects = _effects_by_name.get(name)
    if effects is None:
        if name.startswith("scf."):
            return False
        effects = _compiler.memory_effects(op)
        varies = len(op.regions) or is_call(op) or name == "diff.foreign"
        if name.startswith(_FIXED_EFFECTS) and not varies:
            _effects_by_name[name] = effects
    return not effects & unwanted


def is_dead_if_unused(op: ir.Operation) -> bool:
    """Whether an op only reads and allocates, as in MLIR's `wouldOpBeTriviallyDead`."""
    return _has_none_of(op, _WRITE | _FREE)


def is_effect_free(op: ir.Operation) -> bool:
    """Whether an op can be repeated, or moved past any other. It may allocate its own result."""
    return _has_none_of(op, _READ | _WRITE | _FREE)


def may_raise(op: ir.Operation) -> bool:
    """Whether an op may be or hold a check, on which the ops after it then rely."""
    return not (is_dead_if_unused(op) or of(op.name).is_instrumentation)


@functools.cache
def _is_always_speculatable(name: str) -> bool:
    return _compiler.is_always_speculatable(ir.Context.current, name)


def is_speculatable_arithmetic(name: str) -> bool:
    """Whether it is a scalar op that is safe on any operands, and so ahead of their checks."""
    return is_arithmetic(name) and _is_always_speculatable(name) and not of(name).can_trap
