"""Specializing code on the strides of large arguments, to avoid copying them into C order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from mlir import ir

from loopgrad.driver import recompiles
from loopgrad.driver.loading import Call, Code, text_of
from loopgrad.frontend import entry
from loopgrad.frontend.boundary.places import Place
from loopgrad.ir import interface, walk
from loopgrad.ir.context import compiling
from loopgrad.ir.types import Shape, info, is_tensor
from loopgrad.runtime.passing import strides_of
from loopgrad.runtime.ports import LARGE_BYTES
from loopgrad.runtime.profile import Observation
from loopgrad.staging.assumptions import Assumption, Failure

Layouts = tuple[tuple[int, Shape], ...]
"""The number and the strides of each argument that is not in C order."""

_MAX_VARIANTS = 8  # Any further layouts are copied.


def large_arguments(module: ir.Module) -> list[int]:
    values = walk.arguments(walk.body(walk.functions(module.operation)[entry.ENTRY]))
    return [k for k, x in enumerate(values) if is_tensor(x) and info(x).bytes() >= LARGE_BYTES]


def layouts_of(inputs: Sequence[Any], numbers: Iterable[int]) -> Layouts:
    found: Layouts = ()
    for k in numbers:
        array = inputs[k]
        if isinstance(array, np.ndarray) and not array.flags.c_contiguous:
            found += ((k, strides),) if (strides := strides_of(array)) else ()
    return found


def mark(module: ir.Module, layouts: Mapping[int, Shape]) -> None:
    interface.set_strides(walk.functions(module.operation)[entry.ENTRY], layouts)


def _changes(old: Layouts, new: Layouts, places: Sequence[Place]) -> list[Failure]:
    def show(strides: Shape | None) -> str:
        return f"strides of {strides} elements" if strides else "C order"

    before, after = dict(old), dict(new)
    return [
        Failure(
            Assumption.LAYOUT,
            f"{places[k]} changed from {show(before.get(k))} to {show(after.get(k))}",
        )
        for k in sorted(before | after)
        if before.get(k) != after.get(k)
    ]


def dispatching(
    code: Code, places: Sequence[Place], observations: list[Observation] | None
) -> Call:
    """Returns a call that picks, or compiles, the variant of `code` for its inputs' layouts."""
    first = code.layouts
    light = (k for k, port in enumerate(code.arguments) if port.is_lightly_used)
    numbers = sorted({*light, *dict(first)})
    variants = {first: code.with_stored_plans()}

    def compile_for(layouts: Layouts) -> Call:
        if layouts and len(variants) >= _MAX_VARIANTS:
            return variants.get(()) or compile_for(())
        recompiles.log(code.label, _changes(first, layouts, places))
        with compiling():
            module = ir.Module.parse(code.text)
            mark(module, dict(layouts))
            text = text_of(module)
            made = Code(module, text, code.label, code.externals, code.options, observations)
        return variants.setdefault(layouts, made.with_stored_plans())

    def call(inputs: list[Any]) -> list[Any]:
        layouts = layouts_of(inputs, numbers)
        return (variants.get(layouts) or compile_for(layouts))(inputs)

    return call if numbers else variants[first]
