"""The pass that tests, before a loop, that its subscripts will not wrap around."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import control, marks, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import Pass, structured_functions
from loopgrad.ir.types import is_tensor
from loopgrad.loops.dependence import counters
from loopgrad.loops.dependence.accesses import accesses
from loopgrad.loops.dependence.forms import Forms
from loopgrad.loops.dependence.polynomials import Polynomial, at_least, below
from loopgrad.loops.dependence.roles import analyze

_MOST_TESTS = 4


def _unwrapped(forms: Forms, subscript: Polynomial) -> list[Polynomial]:
    """What was written for each part of a subscript that counts from the end if it is negative."""
    found = []
    for x in subscript.variables:
        value = forms.atoms[x].value
        choice = None if value is None else walk.definer(value, "arith.select")
        if choice is not None:
            written = forms.of(choice.operands[2])
            if forms.condition(choice.operands[0]) == below(written, 0):
                found.append(written)
    return found


def _tests(
    forms: Forms, loop: ir.Operation, op: ir.Operation, form: Polynomial
) -> list[Polynomial]:
    """Forms such that, if none is negative, this one is not at an op anywhere in the loop."""
    tests = []
    for outer in walk.enclosing(op):
        if outer.name == "scf.for":
            slope, form = form.divide(*forms.of(walk.body(outer).arguments[0]).variables)
            lower, upper, _ = map(forms.of, control.controls(outer))
            form += slope * (upper - 1 if (slope.number or 0) < 0 else lower)
            if slope.number is None:
                tests.append(slope - 1)
        if outer == loop:
            break
    return [*tests, form]


def _assumptions(forms: Forms, loop: ir.Operation) -> list[Polynomial]:
    """Forms from before a loop that is known to be independent only if none is negative."""
    tests = {
        test: None
        for k, carried in enumerate(walk.results(loop))
        for access in (is_tensor(carried) and accesses(forms, loop, k)) or ()
        for subscript in access.subscripts
        for form in _unwrapped(forms, subscript)
        for test in _tests(forms, loop, access.op, form)
        if test.number is None and forms.is_invariant(test, loop)
    }
    needed = [
        test
        for test in tests
        if counters.can_emit(forms, test, loop) and forms.is_possible(loop, below(test, 0))
    ]
    if not 0 < len(needed) <= _MOST_TESTS or analyze(loop, forms).is_independent:
        return []
    hopeful = Forms()
    for test in needed:
        terms = forms.linear(test)
        if terms is None:
            return []
        form = sum((hopeful.of(x) * n for x, n in terms[0].items()), hopeful.of(terms[1]))
        hopeful.assumed.append(at_least(form, 0))
    is_consistent = hopeful.is_possible(walk.terminator(walk.body(loop)))
    return needed if is_consistent and analyze(loop, hopeful).is_independent else []


def _version(b: Builder, forms: Forms, loop: ir.Operation, tests: list[Polynomial]) -> None:
    values = [counters.emit(b, forms, test, loop) for test in tests]

    def as_written() -> list[ir.Value]:
        return walk.results(marks.as_fallback(b.clone(loop, {})))

    with b.before(loop):
        holds = b.index.compare("ge", values[0], 0)
        for value in values[1:]:
            holds = b.both(holds, b.index.compare("ge", value, 0))
        results = control.branch(b, holds, lambda: walk.results(b.clone(loop, {})), as_written)
    b.replace(loop, results)


def _version_one(function: ir.Operation, seen: int) -> int | None:
    """Version the first loop that gains, after so many. Returns how many to skip next."""
    forms, loops = Forms(), walk.find(walk.body(function), "scf.for")
    for number, loop in enumerate(loops[seen:], seen):
        if not marks.is_fallback(loop) and walk.find(walk.body(loop), "arith.select"):
            if tests := _assumptions(forms, loop):
                with Builder(walk.body(function), function.location) as b:
                    _version(b, forms, loop, tests)
                return number + 1
    return None


class VersionLoops(Pass):
    """Make two versions of a loop that is independent unless one of its subscripts is negative.

    In `for i in range(r, n - r): out[i] = ...`, a negative `r` would let two iterations write one
    element. A test before the loop picks the version, and tells the analysis what it needs.
    """

    name = "version-loops"

    def run(self, module: ir.Operation) -> None:
        for function in structured_functions(module):
            seen: int | None = 0
            while seen is not None:
                seen = _version_one(function, seen)
