"""The choices that were made in a module, as the compile cache and `profile` keep them."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import marks
from loopgrad.runtime.profile import counter_name, counter_parts


def entries(module: ir.Operation) -> list[ir.Attribute]:
    return list(module.attributes[marks.CHOICES]) if marks.CHOICES in module.attributes else []


def keys(module: ir.Operation) -> list[str]:
    names = (ir.Location.from_attr(each).name_str for each in entries(module))
    return sorted({counter_parts(name)[1] for name in names})


def add(module: ir.Operation, location: ir.Location, key: str, source: str, words: str) -> None:
    entry = ir.Location.name(counter_name("choice", key, source, words), location).attr
    if entry not in (earlier := entries(module)):
        module.attributes[marks.CHOICES] = ir.ArrayAttr.get([*earlier, entry])
