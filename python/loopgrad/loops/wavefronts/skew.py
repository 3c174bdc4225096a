"""The pass that skews wavefronts."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import control, functions, marks, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import InvalidIR, Pass, option, structured_functions
from loopgrad.ir.types import is_tensor
from loopgrad.loops import remarks
from loopgrad.loops.wavefronts import LEAST_ROWS
from loopgrad.transforms.dead_code import remove_dead_code
from loopgrad.transforms.normalize import require_normal_form
from loopgrad.transforms.simplify import simplify


def _counts_from_zero(loop: ir.Operation) -> bool:
    lower, _, step = control.controls(loop)
    return walk.constant(lower) == 0 and walk.constant(step) == 1


def _carries_tensors(loop: ir.Operation) -> bool:
    return any(map(is_tensor, walk.results(loop)))


def _candidates(function: ir.Operation) -> list[tuple[ir.Operation, ir.Operation]]:
    """The nests whose inner loop writes elements. These tests are cheap."""
    found = []
    for inner in walk.find(walk.body(function), "scf.for"):
        outer = inner.parent.operation
        if (
            outer.name == "scf.for"
            and not (marks.is_fallback(outer) or marks.is_skewed(inner))
            and all(map(_carries_tensors, (outer, inner)))
            and walk.find(walk.body(inner), "tensor.insert")
            and sum(map(_carries_tensors, walk.find(walk.body(outer), *control.LOOPS))) == 1
            and all(map(_counts_from_zero, (outer, inner)))
        ):
            found.append((outer, inner))
    return found


def _skew(
    b: Builder, outer: ir.Operation, inner: ir.Operation, vector_bytes: int, rows: int, guards: bool
) -> bool:
    from loopgrad.loops.wavefronts import recurrence, strips
    from loopgrad.loops.wavefronts.domains import Domain
    from loopgrad.loops.wavefronts.terms import NotAWavefront

    try:
        found = recurrence.recognize(b, outer, inner, guards)
        domain = Domain(found, vector_bytes, rows)
    except NotAWavefront as refusal:
        if refusal.args and not remarks.is_backward(inner):
            remarks.record(inner, "skewed", str(refusal))
        return False
    applies = domain.applies()
    if b.known(applies) == 0:
        remarks.record(inner, "skewed", "it would not gain")
        return False
    remarks.record(outer, "skewed")

    def as_written() -> list[ir.Value]:
        copy = b.clone(outer, {})
        for loop in (copy, *walk.find(walk.body(copy), "scf.for")):
            loop.location = ir.Location.name(marks.FALLBACK, loop.location)
        return walk.results(copy)

    b.replace(outer, control.branch(b, applies, lambda: strips.emit(domain), as_written))
    return True


def skew(function: ir.Operation, vector_bytes: int, *, guards: bool, rows: int = 0) -> None:
    """Skew the wavefronts of a simplified function. Its derivatives will need `guards`."""
    nests = _candidates(function) if vector_bytes else []
    changed = False
    for outer, inner in nests:
        with Builder(walk.body(function), function.location) as b, b.before(outer):
            b.location = ir.Location.name(marks.SKEWED, inner.location)
            changed |= _skew(b, outer, inner, vector_bytes, rows, guards)
    if changed:
        simplify(function)
    elif nests:
        remove_dead_code(function)


class SkewLoops(Pass):
    """Compute the diagonals of dynamic programs and Gauss-Seidel sweeps as vectors.

    A nest of two loops qualifies if each cell writes its own element of some tables or rolling
    rows, and reads those at fixed distances. It becomes a loop over strips of rows, around a loop
    over a strip's diagonals whose body is generics. Where the sizes are known only at run time, a
    branch keeps the loops for those that would not gain.

    `--differentiate` does the same to a function just before it applies reverse mode.
    """

    name = "skew-loops"
    vector_bytes: int = option(64, "The size of the target's vectors; 0 if it has none")
    rows: int = option(0, "The rows of a strip, even if that does not gain; 0 to choose by cost")

    def run(self, module: ir.Operation) -> None:
        if self.vector_bytes not in (0, 16, 32, 64) or (self.rows and self.rows < LEAST_ROWS):
            raise InvalidIR(
                module, f"vector_bytes must be 0, 16, 32 or 64, and rows 0 or at least {LEAST_ROWS}"
            )
        every = structured_functions(module)
        if any(map(_candidates, every)):
            require_normal_form(module)
            guards = any(map(functions.differentiates, every))
            for function in every:
                skew(function, self.vector_bytes, guards=guards, rows=self.rows)
