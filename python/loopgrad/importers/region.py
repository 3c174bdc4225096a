"""Consecutive nodes of a graph, as one compiled function."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad.driver import recompiles
from loopgrad.driver.compiled import Compiled
from loopgrad.errors import CompileError
from loopgrad.frontend.tracer.conversions import to_index
from loopgrad.frontend.tracer.trace import current, prefer_static
from loopgrad.frontend.tracer.values import Scalar, asarray, from_index
from loopgrad.importers import tracing
from loopgrad.importers.framework import Framework
from loopgrad.importers.graph import Graph, Node, Ref, needs
from loopgrad.importers.settings import Settings
from loopgrad.ir.index import HIGHEST, LOWEST
from loopgrad.runtime import frozen
from loopgrad.runtime.device import arrays
from loopgrad.staging import Native
from loopgrad.staging.arguments import FROZEN, STATIC, ArraySpec, Specified
from loopgrad.staging.assumptions import Assumption, Failure
from loopgrad.staging.identity import Label
from loopgrad.targets import registry


def label_for(nodes: Sequence[Node], parameters: tuple[str, ...] = ()) -> Label:
    """What the log calls some consecutive nodes of a graph."""
    name = nodes[0].operator
    if len(nodes) > 1:
        name = f"the {len(nodes)} operators from {name} to {nodes[-1].operator}"
    return Label(name, next((node.span for node in nodes if node.span), None), parameters)


class Region:
    def __init__(
        self,
        framework: Framework,
        graph: Graph,
        members: Sequence[Node],
        outputs: Sequence[Ref],
        settings: Settings,
    ) -> None:
        self.members, self.outputs = members, outputs
        self._framework, self._settings = framework, settings
        self.nodes = graph.with_free_nodes(members)
        known = ((x, graph.constants[x]) for x in needs(self.nodes) if x in graph.constants)
        self.constants = {ref: x for ref, x in known if framework.is_literal(x)}
        self.inputs = [ref for ref in needs(self.nodes) if ref not in self.constants]
        self.label = label_for(members, ("sizes", *(ref.name for ref in self.inputs)))
        self._hardware = registry.resolve(settings.target)
        names = (n for ref in self.inputs for n in (*ref.extents, ref.symbol) if isinstance(n, str))
        is_dynamic = settings.dynamic and not self._hardware.has_device
        self._use(list(dict.fromkeys(names)) if is_dynamic else [])

    def _use(self, symbols: list[str]) -> None:
        """Compile for any values of these symbols, and for one value of the others at a time."""
        self._symbols = symbols
        name, span, parameters, _ = self.label
        self._function = Native(functools.partial(self._trace, symbols), name, parameters, span)
        self._by_frozen: dict[tuple[bool, ...], Compiled] = {}

    def compiled_for(self, arguments: Sequence[Any]) -> Compiled:
        """The function whose argument specification says which of these arguments are frozen."""
        are_frozen = tuple(map(frozen.is_frozen, arguments)) if self._settings.pack else ()
        if are_frozen not in self._by_frozen:
            spec = [FROZEN if each else STATIC for each in are_frozen or [False] * len(arguments)]
            for k, ref in enumerate(self.inputs, 1):
                if self._symbols and ref.extents:  # It is passed flat, and `_trace` reshapes it.
                    spec[k] = ArraySpec(symbols=(f"size of {ref.name}",))
            program = Specified(self._function, tuple(spec))
            self._by_frozen[are_frozen] = Compiled(program, self._settings.target)
        return self._by_frozen[are_frozen]

    def _trace(self, symbols: list[str], sizes: Any, *given: Any) -> list[Any]:
        index, values = current().b.index, tracing.literals(self._framework, self.constants)
        lengths = {n for ref in self.inputs for n in ref.extents}  # Other integers may be negative.
        extents: dict[int | str, Any] = {
            name: from_index(
                index.assume(to_index(sizes[k]), 0 if name in lengths else LOWEST, HIGHEST)
            )
            for k, name in enumerate(symbols)
        }
        if not symbols:
            pairs = zip(self.inputs, given, strict=True)
            fixed = [x.origins for ref, x in pairs if ref.symbol and isinstance(x, Scalar)]
            prefer_static(frozenset().union(*filter(None, fixed)))
        for ref, value in zip(self.inputs, given, strict=True):
            if symbols and ref.extents:
                stored = (ref.extents[axis] for axis in ref.order or range(len(ref.extents)))
                value = value.reshape([extents.get(n, n) for n in stored])
            value = extents.get(ref.symbol or "", value)
            values[ref] = value.transpose(np.argsort(ref.order).tolist()) if ref.order else value
        token = tracing.has_float64.set(self._hardware.has_f64_arrays)
        try:
            tracing.evaluate(self._framework, self.nodes, values)
        finally:
            tracing.has_float64.reset(token)
        found = ((ref, asarray(values[ref])) for ref in self.outputs)
        return [(x.transpose(ref.order) if ref.order else x).copy() for ref, x in found]

    def arguments(self, given: Sequence[Any]) -> list[Any]:
        """The compiled function's, given the framework's values of the inputs."""
        settings, sizes = self._settings, {}
        found = [
            self._framework.to_array(value, ref, self._hardware, settings.pack)
            for ref, value in zip(self.inputs, given, strict=True)
        ]
        if self._hardware.has_device:
            device = self._hardware.open_device()
            upload = functools.partial(arrays.to_device, device=device)
            for k, array in enumerate(found):
                if settings.pack and frozen.is_frozen(array):
                    found[k] = frozen.cached_copy(array, device, upload)
        for k, ref in enumerate(self.inputs if self._symbols else ()):
            if ref.symbol:
                sizes[ref.symbol] = given[k]
            elif ref.extents:
                sizes.update(zip(ref.extents, given[k].shape, strict=True))  # type: ignore[arg-type]
                found[k] = found[k].reshape(-1)
        return [np.array([sizes[x] for x in self._symbols]) if self._symbols else None, *found]

    def __call__(self, given: Sequence[Any]) -> list[Any]:
        try:
            arguments = self.arguments(given)
            found = self.compiled_for(arguments)(*arguments)
        except CompileError as error:
            if not self._symbols:
                raise
            detail = f"it needs static shapes, since {error.message}"
            recompiles.log(self.label, [Failure(Assumption.SYMBOLIC_EXTENTS, detail)])
            self._use([])
            return self(given)
        return [*map(self._framework.from_array, found, self.outputs)]
