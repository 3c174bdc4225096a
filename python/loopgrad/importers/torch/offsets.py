"""Finding the inputs whose storage a graph addresses from its start, as `as_strided` can.

Generated code and functional graphs see only a tensor's own elements. They take the first of
those for the start of the storage, and Dynamo's guards do not look at an input's offset.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import fx

from loopgrad.importers.torch import overlap

FALLBACK = (
    "as_strided has an offset into the storage of an input that starts later in it",
    "pass a clone of that input",
)
"""The reason and the remedy."""

_OFFSET_POSITIONS = {
    "as_strided": 3,
    "as_strided_": 3,
    "as_strided_copy": 3,
    "as_strided_scatter": 4,
}


def _name(node: fx.Node) -> str:
    """The same for a method, a function and an ATen operator."""
    target = getattr(node.target, "overloadpacket", node.target)
    return str(getattr(target, "__name__", target)) if node.op.startswith("call_") else ""


def _operand(node: fx.Node) -> fx.Node:
    return node.args[0] if node.args else node.kwargs["input"]


def _storage(node: fx.Node) -> int | None:
    example = node.meta.get("example_value", node.meta.get("val"))
    is_strided = isinstance(example, torch.Tensor) and example.layout == torch.strided
    return example.untyped_storage()._cdata if is_strided else None


def _has_offset(node: fx.Node) -> bool:
    if (position := _OFFSET_POSITIONS.get(_name(node))) is None:
        return False
    given = *node.args[position:], node.kwargs.get("storage_offset")
    return given[0] is not None


def addressed(module: fx.GraphModule) -> list[int]:
    """The positions of those inputs."""
    parts = (part for part in module.modules() if isinstance(part, fx.GraphModule))
    storages = set()
    for node in reversed([node for part in parts for node in part.graph.nodes]):
        # The result of `slice_scatter` and its like has the offset of their operand.
        if _has_offset(node) or (_name(node).endswith("_scatter") and _storage(node) in storages):
            storages |= {_storage(_operand(node))} - {None}
    inputs = module.graph.find_nodes(op="placeholder") if storages else []
    return [k for k, node in enumerate(inputs) if _storage(node) in storages]


def any_shifted(inputs: Sequence[Any], positions: Collection[int]) -> bool:
    return any(overlap.is_dense(inputs[k]) and inputs[k].storage_offset() for k in positions)
