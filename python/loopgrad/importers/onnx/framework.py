"""ONNX, as the runner sees it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from loopgrad.frontend.library.layers.values import cast, is_traced, wide_type, widened
from loopgrad.frontend.tracer.conversions import constant_of
from loopgrad.frontend.tracer.trace import Origins, current
from loopgrad.frontend.tracer.values import Array, Traced, merge_origins, new_array
from loopgrad.importers import tracing
from loopgrad.importers.framework import Framework, Refusal, Unsupported
from loopgrad.importers.graph import ELEMENTS, Graph, Node, Ref
from loopgrad.importers.onnx import capture, files, native
from loopgrad.importers.onnx.operators import LOWERINGS
from loopgrad.importers.onnx.operators.registry import SMALL, Application, Context
from loopgrad.ir import tensor
from loopgrad.ops.elementwise import agree
from loopgrad.targets.interface import Target

_NEWEST_OPSET = 29
"""An operator that has changed since may mean something else."""


def _type_objection(kind: onnx.TypeProto | None) -> str | None:
    if kind is not None and not kind.HasField("tensor_type"):
        return f"{kind.WhichOneof('value').replace('_', ' ')}s are not supported"
    dtype = files.dtype_of(kind)
    is_known = dtype is None or any(dtype == each.numpy for each in ELEMENTS)
    return None if is_known else f"the type {dtype} is not supported"


def _known(value: Any) -> Any:
    """A small constant as a real array, so that what follows from it is computed now."""
    is_small = isinstance(value, Array) and isinstance(value.size, int) and value.size <= SMALL
    found = constant_of(value) if is_small else None
    return value if found is None else found


def _origins(value: Any) -> Origins:
    """The arguments that, as constants, would make a constant of a value."""
    if not isinstance(value, Traced):
        return frozenset()
    path = current().small_arguments.get(value.storage) if isinstance(value, Array) else None
    return value.origins if path is None else frozenset([path])


def _as_declared(value: Any, ref: Ref) -> Any:
    """In its declared type. A declared extent stands for one that varies, which is checked."""
    dtype, shape = files.dtype_of(ref.meta), files.shape_of(ref.meta)
    if value is None or dtype is None:
        return value
    if isinstance(value, Array) and shape and len(shape) == value.ndim and is_traced(*value.shape):
        b, pairs = current().b, zip(value.extents, shape, strict=True)
        problem = f"{ref.name!r} does not have its declared shape"
        sizes = [
            n if isinstance(n, int) or isinstance(m, str) else agree(b, [n, m], problem)
            for n, m in pairs
        ]
        value = new_array(tensor.reshape(b, value.read(), sizes), value.element)
    return cast(value, dtype)


def _type_of(value: Any) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    shape = [n if isinstance(n, int) else None for n in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)


class Onnx(Framework):
    name = "ONNX Runtime" if native.HAS_RUNTIME else "ONNX's reference evaluator"

    def __init__(self) -> None:
        self._sessions: weakref.WeakKeyDictionary[Node, dict[str, native.Session]]
        self._sessions = weakref.WeakKeyDictionary()

    def objection(self, node: Node) -> str | None:
        schema = node.source.schema
        if schema is None:
            return "ONNX does not define this operator"
        if schema.since_version > _NEWEST_OPSET:
            return f"it has changed since opset {_NEWEST_OPSET}"
        is_defined = schema.has_function or schema.has_context_dependent_function
        if node.operator not in LOWERINGS and not is_defined:
            return "loopgrad does not have this operator"
        types = (ref.meta for ref in (*node.inputs, *node.outputs))
        return next(filter(None, map(_type_objection, types)), None)

    def _expand(self, node: Node, args: list[Any]) -> Sequence[Any]:
        graph = capture.definition_of(node.source, [*map(_type_of, args)])
        try:
            padded = [*args, *[None] * len(graph.inputs)][: len(graph.inputs)]
            found: Sequence[Any] = tracing.body(self, graph)(*padded)
        except Refusal as inner:
            raise Unsupported(
                f"it needs {inner.node.operator}, and {inner.reason}"
            ) from inner.__cause__
        return found

    def _apply(self, node: Node, args: list[Any]) -> Sequence[Any]:
        lowering, count = LOWERINGS[node.operator], len(node.source.proto.input)
        inputs = [*map(widened, args[:count])] if lowering.widens else args[:count]
        attributes = {
            name: tracing.body(self, x, args[count:]) if isinstance(x, Graph) else x
            for name, x in node.attributes.items()
        }
        if unknown := [x for x in attributes if x not in lowering.attributes]:
            raise Unsupported(f"its attribute {unknown[0]!r} is not supported")
        context = [Context(node.source.schema.since_version, len(node.outputs))]
        found = lowering.function(*context[: lowering.takes_context], *inputs, **attributes)
        found = found if isinstance(found, list | tuple) else [found]
        if len(found) < len(node.outputs):
            raise Unsupported(f"it has {len(node.outputs)} outputs")
        if not lowering.widens:
            return found
        own = args[0].dtype
        return [cast(x, own) if x is not None and x.dtype == wide_type(own) else x for x in found]

    def lower(self, node: Node, args: list[Any]) -> list[Any]:
        args = [*map(_known, args)]
        for each in args:
            if isinstance(each, Traced):
                each.origins = _origins(each)
        origins = merge_origins(*map(_origins, args))
        found = self._apply(node, args) if node.operator in LOWERINGS else self._expand(node, args)
        results = []
        for value, ref in zip(found, node.outputs, strict=False):
            results.append(value := _as_declared(value, ref))
            if isinstance(value, Array) and value.element not in ELEMENTS:  # It was not declared.
                raise Unsupported(f"the type {value.dtype} is not supported")
            if isinstance(value, Traced) and not any(value is each for each in args):
                value.origins = origins
                vars(value)["made_by"] = Application(node.operator, args, node.attributes)
        return results

    def run(self, node: Node, args: list[Any]) -> list[Any]:
        feeds = native.feeds_of(node.source, args)
        types = {name: native.type_of(value) for name, value in feeds.items()}
        sessions, key = self._sessions.setdefault(node, {}), str(types)
        if key not in sessions:
            model = native.model_of(node.source, types)
            sessions[key] = native.session(model, node.operator, spins=False)
        found = iter(sessions[key](feeds))
        return [next(found) if ref.name else None for ref in node.outputs]

    def call(self, function: Callable[..., Any], node: Node, args: list[Any]) -> list[Any]:
        inputs = [x if x is None or isinstance(x, list) else np.asarray(x) for x in args]
        found = function(*inputs[: len(node.source.proto.input)], **node.attributes)
        results = [np.asarray(x) for x in (found if isinstance(found, list | tuple) else [found])]
        if len(results) < len(node.outputs):
            raise TypeError(
                f"the replacement for {node.operator} must give {len(node.outputs)} results"
            )
        for value, ref in zip(results, node.outputs, strict=False):
            if (dtype := files.dtype_of(ref.meta)) is not None and dtype != value.dtype:
                raise TypeError(
                    f"the replacement for {node.operator} must give {dtype}, not {value.dtype}"
                )
        return results[: len(node.outputs)]

    def to_array(self, value: Any, ref: Ref, hardware: Target, freezes: bool) -> Any:
        return np.asarray(value) if isinstance(value, np.ndarray) else value

    def from_array(self, array: Any, ref: Ref) -> Any:
        return np.asarray(array)

    def is_literal(self, value: Any) -> bool:
        """Such a constant may decide a shape."""
        return bool(value.size <= (SMALL if value.dtype.kind in "biu" else 8))

    def literal(self, value: Any) -> Any:
        return np.asarray(value)


ONNX = Onnx()
