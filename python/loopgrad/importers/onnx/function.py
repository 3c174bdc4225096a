"""A whole model as one function, for compiled code to call."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from loopgrad.errors import CompileError
from loopgrad.frontend.library.layers.values import cast
from loopgrad.frontend.tracer.values import asarray, python_type
from loopgrad.importers import tracing
from loopgrad.importers.graph import Graph, Ref, needs, refs_in
from loopgrad.importers.onnx import capture, files
from loopgrad.importers.onnx.framework import ONNX
from loopgrad.staging import Native
from loopgrad.staging.arguments import FROZEN, Specified


def _call(
    graph: Graph, refs: Sequence[Ref], weights: Sequence[Any], /, *args: Any, **named: Any
) -> Any:
    values = tracing.literals(ONNX, graph.constants) | dict(zip(refs, weights, strict=True))
    try:
        for ref, value in files.bind(graph, args, named).items():
            dtype = files.dtype_of(ref.meta)
            is_float = python_type(value) is float and dtype is not None and dtype.kind == "f"
            values[ref] = asarray(cast(value, dtype) if is_float else value)
            files.check(ref, values[ref])
    except TypeError as error:
        raise CompileError(str(error)) from None
    tracing.evaluate(ONNX, graph.nodes, values)
    found = tuple(asarray(values[ref]).copy() for ref in graph.outputs)
    return found[0] if len(found) == 1 else found


def program_of(model: Any) -> Any:
    graph = capture.graph_of(*files.read(model))
    tracing.refuse_early(ONNX, graph)
    read = dict.fromkeys([*needs(graph.nodes), *refs_in(graph.outputs)])
    refs = [x for x in read if x in graph.constants and not ONNX.is_literal(graph.constants[x])]
    weights = tuple(graph.constants[ref] for ref in refs)
    parameters = "weights", *(ref.name for ref in graph.inputs)
    function = Native(functools.partial(_call, graph, refs), "the ONNX model", parameters)
    return Specified(function, (FROZEN,), (weights,))
