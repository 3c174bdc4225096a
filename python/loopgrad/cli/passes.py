"""Every pass of ours, registered with MLIR and described."""

from __future__ import annotations

import dataclasses
import inspect
from typing import Any, NamedTuple

from loopgrad.driver import compiler, pipeline  # noqa: F401  (defining a pass registers it)
from loopgrad.ir.passes import REGISTRY
from loopgrad.targets import registry

registry.register_passes()


class Option(NamedTuple):
    name: str
    default: str
    help: str


class Description(NamedTuple):
    name: str
    text: str
    options: list[Option]

    @property
    def summary(self) -> str:
        return self.text.partition("\n")[0]


def _describe(name: str, definition: Any) -> Description:
    fields = dataclasses.fields(definition)
    options = [Option(field.name, str(field.default), field.metadata["help"]) for field in fields]
    return Description(name, inspect.getdoc(definition) or "", options)


def descriptions() -> list[Description]:
    return [_describe(name, REGISTRY[name]) for name in sorted(REGISTRY)]
