"""Run-time branches: trace both arms, then merge all that either changed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from mlir import ir

from loopgrad.frontend import crossing, forms
from loopgrad.frontend.crossing import Parts
from loopgrad.frontend.forms import ANY, SAME, Form
from loopgrad.frontend.frames import Cell, set_value, value_of
from loopgrad.frontend.storage import Storage, flag
from loopgrad.frontend.trace import Origins, Slot, Unreachable, current
from loopgrad.ir import control, walk


def _form(values: Sequence[Any], original: Any) -> tuple[Form, Any]:
    """The form that holds the value of each arm, and a model for it."""
    model, *others = [value for value in values if value is not ANY] or [ANY]
    if others:
        return forms.widen(SAME, model, others[0]), model
    return (SAME if model is original else forms.general(model)), model


def branch(
    condition: ir.Value,
    origins: Origins,
    arms: Sequence[Callable[[], Any]],
    is_dead: Callable[[Cell], bool] = lambda cell: False,
) -> Any:
    """The value of the first arm if `condition` holds, else of the second.

    `is_dead` is asked at the end of each arm.
    """
    trace, b = current(), current().b
    if (known := b.known(condition)) is not None:
        return arms[not known]()
    regions, location = [], b.location
    changes: list[dict[Slot, Any]] = [{}, {}]
    outcomes = [ANY, ANY]
    for number, arm in enumerate(arms):
        regions.append(trace.new_region(is_loop=False, origins=origins))
        with trace.inside(regions[-1], changes[number]):
            outcomes[number] = arm()
    reached = [region.reachable for region in regions]
    changed = {
        slot: None for side, live in zip(changes, reached, strict=True) if live for slot in side
    }
    storages = [slot for slot in changed if isinstance(slot, Storage)]
    slots: list[Any] = [slot for slot in changed if not isinstance(slot, Storage)]

    ends = [[outcome, *[ANY] * len(slots)] for outcome in outcomes]
    for number, region in enumerate(regions):
        if reached[number]:
            with trace.inside(region, changes[number]):
                ends[number][1:] = [
                    ANY if isinstance(slot, Cell) and is_dead(slot) else value_of(slot)
                    for slot in slots
                ]
    originals = [ANY, *(slot.state.value if isinstance(slot, Cell) else ANY for slot in slots)]
    passed = list(map(_form, zip(*ends, strict=True), originals))
    shapes = [leaf for form, _ in passed for leaf in crossing.array_forms(form)]

    sides, links, contents = [Parts(), Parts()], [], []
    for number, region in enumerate(regions):
        with trace.inside(region, changes[number] if reached[number] else {}):
            b.location = location
            for (form, _), value in zip(passed, ends[number], strict=True):
                sides[number].add(form, value)
            sides[number].find_twins(regions[0].start)
            links.append(sides[number].links(regions[0].start, shapes))
            contents.append([(storage.raw(), storage.state.stale) for storage in storages])
    flags = crossing.flagged(links)
    written = [k for k in range(len(storages)) if contents[0][k][0] != contents[1][k][0]]
    for region, side, own, content in zip(regions, sides, links, contents, strict=True):
        extra = [flag(own.get(link, False)) for link, exact in flags.items() if exact]
        control.close(b, region.block, [*side.values, *extra, *(content[k][0] for k in written)])
        region.closed = True
    results = iter(walk.results(control.if_op(b, condition, *(region.block for region in regions))))
    if not any(reached):
        raise Unreachable

    made = Parts()
    sources = crossing.merged_origins(origins, *sides)
    outcome, *values = crossing.build_all(made, passed, results, sources, origins)
    crossing.inherit(made, sides)
    for link, exact in flags.items():
        crossing.connect(made, link, next(results) if exact else None)
    for k in written:
        storages[k].store(next(results))
    for content in contents:
        for storage, (_, stale) in zip(storages, content, strict=True):
            if stale is not False:
                storage.spoil(stale)
    for slot, value in zip(slots, values, strict=True):
        set_value(slot, value)
    return outcome
