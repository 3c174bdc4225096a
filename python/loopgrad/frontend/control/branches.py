"""Run-time branches: trace both arms, then merge everything that either arm changed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from mlir import ir

from loopgrad.errors import CompileError
from loopgrad.frontend.syntax.frames import Cell, set_value, value_of
from loopgrad.frontend.tracer import abstract_values, alias_links, flattening
from loopgrad.frontend.tracer.abstract_values import AbstractValue
from loopgrad.frontend.tracer.alias_links import Link
from loopgrad.frontend.tracer.flattening import Flattened
from loopgrad.frontend.tracer.merged_values import ANY, SAME
from loopgrad.frontend.tracer.storage import Aliasing, Content, Storage, flag
from loopgrad.frontend.tracer.trace import Origins, Slot, Unreachable, current
from loopgrad.ir import control, traits, walk


class Arm:
    def __init__(self, origins: Origins) -> None:
        self.region = current().new_region(is_loop=False, origins=origins)
        self.changes: dict[Slot, Any] = {}
        self.stale = set(current().stale)
        self.ends: list[Any] = [ANY]
        """The arm's value, then the final value of each variable, list and dict that changes."""
        self.parts = Flattened.for_region()
        self.links: dict[Link, Aliasing] = {}
        self.contents: list[Content] = []
        """The final content of each storage that either arm changes."""

    @contextmanager
    def inside(self) -> Iterator[None]:
        """Continue tracing at the end of this arm."""
        trace = current()
        outside, trace.stale = trace.stale, self.stale
        try:
            with trace.inside(self.region, self.changes if self.region.reachable else {}):
                yield
        finally:
            self.stale, trace.stale = trace.stale, outside

    def read(self, slots: Sequence[Any], is_dead: Callable[[Cell], bool] | None) -> None:
        with self.inside():
            for slot in slots:
                unused = not self.region.reachable or (
                    is_dead and isinstance(slot, Cell) and is_dead(slot)
                )
                self.ends.append(ANY if unused else value_of(slot))

    def flatten(
        self, passed: Sequence[AbstractValue], storages: Sequence[Storage], start: int
    ) -> None:
        shapes = [leaf for aval in passed for leaf in abstract_values.array_avals(aval)]
        with self.inside():
            for aval, value in zip(passed, self.ends, strict=True):
                self.parts.flatten(aval, value)
            alias_links.find_container_links(self.parts, start)
            self.links = alias_links.array_links(self.parts, start, shapes)
            self.contents = [each.state._replace(value=each.raw()) for each in storages]

    def close(self, flagged: Sequence[Link], written: Sequence[int]) -> None:
        flags = [flag(self.links.get(link, False)) for link in flagged]
        values = [*self.parts.values, *flags, *(self.contents[k].value for k in written)]
        control.close(current().b, self.region.block, values)
        self.region.closed = True


def _join_arms(arms: Sequence[Arm], position: int, original: Any) -> tuple[AbstractValue, Any]:
    """Join the arms' values at `position`. Returns the abstract value, and an example of it."""
    ends = [arm.ends[position] for arm in arms]
    if all(end is ANY or end is original for end in ends):
        return SAME, original
    one, other = abstract_values.as_seen(
        ends[0], arms[0].changes, ends[1], arms[1].changes, arms[0].region.start
    )
    if one is ANY or other is ANY:
        model = other if one is ANY else one
        return abstract_values.abstract(model), model
    return abstract_values.widen(SAME, one, other), one


def _widens(arms: Sequence[Arm], position: int) -> bool:
    """Whether the arms' values at `position` hold numbers or arrays of different types."""
    one, other = (arm.ends[position] for arm in arms)
    if one is ANY or other is ANY or one is other:
        return False
    ends = abstract_values.as_seen(one, arms[0].changes, other, arms[1].changes)
    leaves = (abstract_values.number_avals(abstract_values.abstract(end)) for end in ends)
    return any((type(x), x.element) != (type(y), y.element) for x, y in zip(*leaves, strict=False))


def _refuse_if_extents_decide(condition: ir.Value) -> None:
    """With fixed extents only one arm would be traced, so no value would get the other's type."""
    extents, pending, visited = current().symbolic_extents, [condition], {condition}
    while pending:
        if (value := pending.pop()) in extents:
            continue
        op = walk.definer(value)
        if op is None or not (op.name == "scf.if" or traits.is_arithmetic(op.name)):
            return
        sources = walk.operands(op)
        sources += [walk.terminator(x).operands[value.result_number] for x in walk.blocks(op)]
        pending += (x for x in sources if x not in visited and walk.constant(x) is None)
        visited.update(sources)
    raise CompileError("a value's type depends on an extent", "give it one type on both paths")


def branch(
    condition: ir.Value,
    origins: Origins,
    code: Sequence[Callable[[], Any]],
    is_dead: Callable[[Cell], bool] | None = None,
) -> Any:
    """Trace an `if`: return the value of `code[0]` if `condition` holds, else that of `code[1]`.

    `is_dead` is called at the end of each arm, to skip the variables that need no merging. It is
    None for a branch within an expression.
    """
    trace, b = current(), current().b
    if (known := b.known(condition)) is not None:
        return code[not known]()
    arms: list[Arm] = []
    catching = trace.catching
    with catching.within_expression() if catching and not is_dead else nullcontext():
        for piece in code:
            arms.append(Arm(origins))
            with arms[-1].inside():
                arms[-1].ends = [catching.scope(piece, is_dead) if catching else piece()]
        return merge(arms, condition, origins, is_dead)


def merge(
    arms: Sequence[Arm],
    condition: ir.Value,
    origins: Origins,
    is_dead: Callable[[Cell], bool] | None,
) -> Any:
    """Emit the branch for two traced arms, and merge what they changed. Returns its value."""
    trace, b = current(), current().b
    reached = [arm for arm in arms if arm.region.reachable]
    changed = dict.fromkeys(slot for arm in reached for slot in arm.changes)
    storages = [slot for slot in changed if isinstance(slot, Storage)]
    slots: list[Any] = [slot for slot in changed if not isinstance(slot, Storage)]

    for arm in arms:
        arm.read(slots, is_dead)
    originals = [ANY, *(slot.state.value if isinstance(slot, Cell) else ANY for slot in slots)]
    passed = [_join_arms(arms, k, original) for k, original in enumerate(originals)]
    if trace.symbolic_extents and any(_widens(arms, k) for k in range(len(originals))):
        _refuse_if_extents_decide(condition)
    for arm in arms:
        arm.flatten([aval for aval, _ in passed], storages, arms[0].region.start)
    links = alias_links.flagged([arm.links for arm in arms])
    pairs = enumerate(zip(arms[0].contents, arms[1].contents, strict=True))
    written = [k for k, (one, other) in pairs if one.value != other.value]
    for arm in arms:
        arm.close([link for link, exact in links.items() if exact], written)
    op = control.if_op(b, condition, arms[0].region.block, arms[1].region.block)
    if not reached:
        raise Unreachable

    made, sides, results = (
        Flattened.for_region(),
        [arm.parts for arm in arms],
        iter(walk.results(op)),
    )
    sources = flattening.merged_origins(origins, *sides)
    outcome, *values = flattening.unflatten_all(made, passed, results, sources, origins)
    alias_links.inherit(made, sides)
    for link, exact in links.items():
        alias_links.connect(made, link, next(results) if exact else None)
    for k in written:
        storages[k].store(next(results))
    for arm in reached:
        trace.stale |= arm.stale
        for storage, content in zip(storages, arm.contents, strict=True):
            if content.stale is not False:
                storage.invalidate(content.stale)
    for slot, value in zip(slots, values, strict=True):
        set_value(slot, value)
    return outcome
