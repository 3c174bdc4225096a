"""A model's operators in order, in one form for all frameworks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from loopgrad.dtypes import BF16, BOOL, F16, F32, F64, I32, I64
from loopgrad.errors import Span

ELEMENTS = F16, BF16, F32, F64, I32, I64, BOOL
"""The types for which the lowerings follow their frameworks' rules. Others take another route."""


@dataclass(eq=False)
class Ref:
    """A value of a graph."""

    name: str
    meta: Any = None
    """What the framework knows of it."""
    extents: tuple[int | str, ...] = ()
    """If some vary between calls. Those have names, and equal names are equal extents."""
    symbol: str | None = None
    """Such a name, for an integer."""
    order: tuple[int, ...] | None = None
    """Its axes as they lie in memory, unless that is C order."""


def substitute(tree: Any, find: Callable[[Ref], Any]) -> Any:
    if isinstance(tree, Ref):
        return find(tree)
    if isinstance(tree, list | tuple):
        return [substitute(each, find) for each in tree]
    return tree


def refs_in(tree: Any) -> Iterator[Ref]:
    if isinstance(tree, Ref):
        yield tree
    elif isinstance(tree, list | tuple):
        for each in tree:
            yield from refs_in(each)


@dataclass(eq=False)
class Node:
    operator: str
    args: Sequence[Any]
    """Refs, lists of them, graphs and plain values."""
    outputs: Sequence[Ref]
    source: Any
    """What the framework runs it from."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    span: Span | None = None
    module: str = ""
    is_free: bool = False
    """A view, or arithmetic on extents. It is repeated wherever it is needed."""
    is_random: bool = False
    has_effect: bool = False
    """Whether it runs even if nothing reads its results."""

    @functools.cached_property
    def inputs(self) -> list[Ref]:
        return list(dict.fromkeys(refs_in(self.args)))

    def inner_nodes(self) -> Iterator[Node]:
        """Those of its bodies, at any depth."""
        for body in (*self.args, *self.attributes.values()):
            for node in body.nodes if isinstance(body, Graph) else ():
                yield node
                yield from node.inner_nodes()


@dataclass(eq=False)
class Graph:
    inputs: Sequence[Ref]
    nodes: Sequence[Node]
    outputs: Sequence[Any]
    """Refs and plain values."""
    constants: Mapping[Ref, Any] = field(default_factory=dict)
    source: Any = None
    materialized: frozenset[Node] = frozenset()
    """The nodes whose results are stored, even if they are free to compute again."""

    @functools.cached_property
    def makers(self) -> dict[Ref, Node]:
        return {ref: node for node in self.nodes for ref in node.outputs}

    def free_nodes_for(self, refs: Iterable[Ref]) -> list[Node]:
        """The free nodes that lead to these values, each after those that it needs."""
        found: dict[Node, None] = {}

        def visit(ref: Ref) -> None:
            node = self.makers.get(ref)
            if node and node.is_free and node not in self.materialized and node not in found:
                for each in node.inputs:
                    visit(each)
                found[node] = None

        for ref in refs:
            visit(ref)
        return list(found)

    def with_free_nodes(self, nodes: Iterable[Node]) -> list[Node]:
        found = (each for node in nodes for each in (*self.free_nodes_for(node.inputs), node))
        return list(dict.fromkeys(found))


def needs(nodes: Sequence[Node]) -> list[Ref]:
    """What some nodes read and do not make."""
    made = {ref for node in nodes for ref in node.outputs}
    return list(dict.fromkeys(ref for node in nodes for ref in node.inputs if ref not in made))


def without_dead(nodes: Sequence[Node], outputs: Sequence[Any]) -> list[Node]:
    live, kept = set(refs_in(outputs)), []
    for node in reversed(nodes):
        if node.has_effect or node.is_random or not live.isdisjoint(node.outputs):
            live.update(node.inputs)
            kept.append(node)
    return kept[::-1]
