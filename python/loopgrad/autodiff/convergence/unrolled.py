"""Solvers that reach the IR as branches: unrolled loops, and recursions that are no tail calls.

Their tests get a mark. A recursion becomes a loop anyway. Unrolled steps are put inside a loop that
runs once, so that both are extended as any other iteration is.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from mlir import ir

from loopgrad.autodiff.activity import Graph, data_graph
from loopgrad.autodiff.convergence import exits
from loopgrad.dtypes import BOOL
from loopgrad.ir import control, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import span_of
from loopgrad.ir.types import element_of

_STOPS_IF = "diff.stops_if"
"""On a flag: the outcome that ends the solve."""
_ONCE = "diff.runs_once"
_FLAGS = "arith.cmpf", "arith.cmpi", "tensor.extract"


def source_of(flag: ir.Operation) -> Hashable:
    """What the copies of one test share."""
    predicate = flag.attributes["predicate"].value if "predicate" in flag.attributes else None
    return flag.name, predicate, span_of(flag.location)


def _loop_of(op: ir.Operation) -> ir.Operation | None:
    return next((x for x in walk.enclosing(op) if x.name in control.LOOPS), None)


def copies(flags: Iterable[ir.Operation]) -> list[list[ir.Operation]]:
    """The flags, grouped by the test that they come from and by the loop that they are in."""
    found: dict[Hashable, list[ir.Operation]] = defaultdict(list)
    for flag in flags:
        found[_loop_of(flag), source_of(flag)].append(flag)
    return list(found.values())


def _skipping(op: ir.Operation) -> Iterator[exits.Comparison]:
    """The comparisons that can keep an op from running, the nearest first."""
    for outer in itertools.takewhile(lambda x: x.name == "scf.if", walk.enclosing(op)):
        yield from exits.comparisons(outer.operands[0], op.block != walk.body(outer), {})
        op = outer


def _mark(flag: ir.Operation, stops_if: bool) -> None:
    flag.attributes[_STOPS_IF] = ir.BoolAttr.get(stops_if)


def _is_tolerance(comparison: exits.Comparison) -> bool:
    """`x == old` is one, but `x == 0` is a base case."""
    return not comparison.is_equality or walk.constant(comparison.threshold) is None


def mark_recursion(call: ir.Operation) -> bool:
    """Mark the tolerances that stop a function's only call of itself, and say if there are any."""
    found = list(_skipping(call))
    if has_tolerance := any(map(_is_tolerance, found)):
        for each in found:
            _mark(each.flag, each.stops_if)
    return has_tolerance


def _marked(loop: ir.Operation) -> list[ir.Operation]:
    flags = walk.find(walk.body(loop), *_FLAGS)
    return [op for op in flags if _STOPS_IF in op.attributes and _loop_of(op) == loop]


def comparisons(loop: ir.Operation) -> list[exits.Comparison]:
    """The marked tests of a loop, in order."""
    found = ((op.result, op.attributes[_STOPS_IF].value) for op in _marked(loop))
    return [each for flag, stops_if in found for each in exits.comparisons(flag, stops_if, {})]


def _is_flag(op: ir.Operation) -> bool:
    """Whether an op compares numbers, or whole arrays, and gives one boolean."""
    if element_of(op.result) != BOOL or op.parent.operation.name == "linalg.generic":
        return False
    return op.name == "arith.cmpf" or exits.mask_of(op) is not None


def _repeated_tests(function: ir.Operation) -> Iterator[tuple[list[ir.Operation], bool]]:
    """The copies of each test that keeps its next copy from running, and the outcome that does."""
    entry = walk.body(function)
    if not walk.find(entry, "scf.if") or len(walk.find(entry, "arith.cmpf")) < 2:
        return
    unmarked = (x for x in walk.find(entry, *_FLAGS) if _STOPS_IF not in x.attributes)
    found = [
        (flags, guard)
        for flags in copies(filter(_is_flag, unmarked))
        if len(flags) > 1
        and (guard := next((x for x in _skipping(flags[1]) if x.flag == flags[0]), None))
    ]
    # `allclose` is an equality beside a tolerance.
    spans = {span_of(guard.flag.location) for _, guard in found if _is_tolerance(guard)}
    for flags, guard in found:
        if span_of(guard.flag.location) in spans:
            yield flags, guard.stops_if


def has_repeated_tests(function: ir.Operation) -> bool:
    return any(_repeated_tests(function))


def _iterates(graph: Graph, flags: Sequence[ir.Operation]) -> bool:
    """Whether each test sees the work of one more step, as a search through items does not."""

    def steps(flag: ir.Operation) -> Counter[Hashable]:
        makers = filter(None, map(walk.definer, graph.before(walk.operands(flag))))
        return Counter(span_of(op.location) for op in makers if op.name != "arith.constant")

    counts = [steps(flag) for flag in flags[:3]]
    return all(later > earlier for earlier, later in itertools.pairwise(counts))


def _enclose(b: Builder, flags: Sequence[ir.Operation]) -> None:
    """Put the code from the first flag to the end of the flags' common block inside a loop."""
    paths = [[flag, *walk.enclosing(flag)] for flag in flags]
    block = next(
        op.block for op in paths[0] if all(any(x.block == op.block for x in p) for p in paths)
    )
    *code, end = walk.ops(block)
    code = code[min(code.index(x) for path in paths for x in path if x.block == block) :]
    made = {x for op in code for x in walk.results(op)}
    results = list(dict.fromkeys(x for x in walk.operands(end) if x in made))
    inner, again = b.block(), b.block(walk.types(results))
    with b.at(inner):
        for op in code:
            b.move(op)
        b.op("scf.condition", [b.constant(False, BOOL), *results])
    control.close(b, again, [])
    with b.before(end):
        b.location = flags[0].location
        loop = control.while_op(b, [], inner, again)
    loop.attributes[_ONCE] = ir.UnitAttr.get()
    for number, value in enumerate(walk.operands(end)):
        if value in made:
            end.operands[number] = loop.results[results.index(value)]


def add_loops(function: ir.Operation) -> None:
    if not (repeated := list(_repeated_tests(function))):
        return
    graph = data_graph(walk.body(function), conditions=False)
    scopes: dict[ir.Operation | None, list[ir.Operation]] = defaultdict(list)
    for flags, stops_if in repeated:
        if _iterates(graph, flags):
            scopes[_loop_of(flags[0])] += flags
            for flag in flags:
                _mark(flag, stops_if)
    with Builder(walk.body(function), function.location) as b:
        for flags in list(scopes.values()):
            _enclose(b, flags)


def remove_loops(function: ir.Operation) -> None:
    """Undo `add_loops`. All code in those loops is invariant, so `simplify` would move it out."""
    loops = [op for op in walk.find(walk.body(function), "scf.while") if _ONCE in op.attributes]
    with Builder(walk.body(function), function.location) as b:
        for loop in loops:
            for flag in _marked(loop):
                del flag.attributes[_STOPS_IF]
            with b.before(loop):
                b.replace(loop, b.splice(walk.body(loop))[1:])
