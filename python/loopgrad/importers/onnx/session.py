"""A model that is ready to run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import BackendRep, namedtupledict

from loopgrad.driver import recompiles
from loopgrad.importers.graph import Graph, Ref
from loopgrad.importers.onnx import capture, files, native
from loopgrad.importers.onnx.framework import ONNX
from loopgrad.importers.runner import Runner
from loopgrad.importers.settings import Settings, is_disabled
from loopgrad.staging.assumptions import Assumption, Failure
from loopgrad.staging.identity import Label


def _as_array(ref: Ref, value: Any) -> Any:
    if files.dtype_of(ref.meta) is None:
        return value
    is_message = isinstance(value, onnx.TensorProto)
    found = onnx.numpy_helper.to_array(value) if is_message else np.asarray(value)
    files.check(ref, found)
    return found


class Session(BackendRep):  # type: ignore[misc]
    def __init__(self, model: Any, settings: Settings) -> None:
        proto, file = files.read(model)
        self.graph, self._settings = capture.graph_of(proto, file), settings
        self._native = native.session(proto, file) if is_disabled() else None
        self._runners: dict[tuple[Ref, ...], Runner] = {}
        self._outputs = namedtupledict("Outputs", [ref.name for ref in self.graph.outputs])
        if self._native is None:
            self.runner_for(tuple(self.graph.inputs))

    def runner_for(self, inputs: tuple[Ref, ...]) -> Runner:
        """Initializers among the inputs are no longer constants."""
        if inputs not in self._runners:
            graph = self.graph
            if self._runners:
                names = ", ".join(f"`{ref.name}`" for ref in inputs if ref in graph.constants)
                detail = f"the call replaces the initializers {names}"
                recompiles.log(Label("the ONNX model"), [Failure(Assumption.CONSTANT, detail)])
            constants = {ref: x for ref, x in graph.constants.items() if ref not in inputs}
            changed = Graph(inputs, graph.nodes, graph.outputs, constants)
            self._runners[inputs] = Runner(ONNX, changed, self._settings)
        return self._runners[inputs]

    def bind(self, inputs: Any) -> dict[Ref, Any]:
        if isinstance(inputs, Mapping):
            given = files.bind(self.graph, (), inputs)
        else:
            given = files.bind(
                self.graph, inputs if isinstance(inputs, list | tuple) else [inputs], {}
            )
        ordered = dict.fromkeys((*self.graph.inputs, *given))
        return {ref: _as_array(ref, given[ref]) for ref in ordered}

    def run(self, inputs: Any, **_: Any) -> Any:
        """The inputs are one array, a list of them, or a dict. Outputs can be looked up by name."""
        values = self.bind(inputs)
        if self._native:
            found = self._native({ref.name: x for ref, x in values.items()})
        else:
            found = self.runner_for(tuple(values))(*values.values())
        # An output that is an input or a weight must not let the caller write to that.
        lent = {*values, *self.graph.constants}
        pairs = zip(self.graph.outputs, found, strict=True)
        return self._outputs(*(np.array(x) if ref in lent else x for ref, x in pairs))
