"""From ONNX's messages to our graphs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, defs, helper, numpy_helper

from loopgrad.errors import Error, Span, first_line
from loopgrad.importers.graph import Graph, Node, Ref, without_dead
from loopgrad.runtime.frozen import freeze

_CONSTANT_TYPES = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


class Source(NamedTuple):
    proto: onnx.NodeProto
    opsets: Mapping[str, int]
    captured: Sequence[str]
    """What its bodies read from around it. These are its last arguments."""

    @property
    def schema(self) -> defs.OpSchema | None:
        domain = _domain(self.proto.domain)
        try:
            return defs.get_schema(self.proto.op_type, self.opsets.get(domain, 0), domain)
        except defs.SchemaError:
            return None


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in imports}


def _array(tensor: onnx.TensorProto) -> Any:
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise Error(f"the data of {tensor.name!r} is damaged: {first_line(error)}") from None


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_plain, value)]
    if isinstance(value, onnx.TensorProto):
        return _array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _free_names(graph: onnx.GraphProto) -> list[str]:
    known = {"", *(x.name for x in (*graph.input, *graph.initializer))}
    known.update(name for node in graph.node for name in node.output)
    read = [name for node in graph.node for name in (*node.input, *_captured(node))]
    return [name for name in (*read, *(x.name for x in graph.output)) if name not in known]


def _captured(node: onnx.NodeProto) -> list[str]:
    bodies = (each.g for each in node.attribute if each.HasField("g"))
    return list(dict.fromkeys(name for body in bodies for name in _free_names(body)))


class _Reader:
    def __init__(
        self, opsets: Mapping[str, int], file: str | None, types: Mapping[str, Any]
    ) -> None:
        self._opsets, self._file, self._types = opsets, file, types
        self._refs: dict[str, Ref] = {}
        self._constants: dict[Ref, Any] = {}

    def _define(self, name: str) -> Ref:
        self._refs[name] = Ref(name, self._types.get(name))
        return self._refs[name]

    def _find(self, name: str) -> Ref | None:
        if name and name not in self._refs:
            raise Error(f"the model reads {name!r} before anything gives it")
        return self._refs[name] if name else None

    def constant(self, name: str, array: Any) -> None:
        ref = self._define(name)
        ref.meta = helper.make_tensor_type_proto(
            helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )
        self._constants[ref] = freeze(array)

    def _node(self, proto: onnx.NodeProto, number: int) -> Node | None:
        captured, attributes = _captured(proto), {}
        for each in proto.attribute:
            if each.HasField("g"):
                outer = {name: self._refs[name].meta for name in captured if name in self._refs}
                attributes[each.name] = _graph(each.g, self._opsets, None, captured, outer)
            else:
                attributes[each.name] = _plain(helper.get_attribute_value(each))
        operator = ".".join(filter(None, (_domain(proto.domain), proto.op_type)))
        if operator == "Constant" and (kind := next(iter(attributes), "")) in (
            "value",
            *_CONSTANT_TYPES,
        ):
            self.constant(proto.output[0], np.asarray(attributes[kind], _CONSTANT_TYPES.get(kind)))
            return None
        return Node(
            operator,
            [*map(self._find, (*proto.input, *captured))],
            [*map(self._define, proto.output)],
            Source(proto, self._opsets, captured),
            attributes,
            Span(f"<{self._file}>", number) if self._file else None,
            proto.name,
        )

    def graph(
        self, inputs: Iterable[str], protos: Iterable[onnx.NodeProto], outputs: Iterable[str]
    ) -> Graph:
        given = [self._define(name) for name in inputs if name not in self._refs]
        nodes = [x for k, proto in enumerate(protos, 1) if (x := self._node(proto, k))]
        results = [*map(self._find, outputs)]
        return Graph(given, without_dead(nodes, results), results, self._constants)


def _graph(
    proto: onnx.GraphProto,
    opsets: Mapping[str, int],
    file: str | None,
    captured: Sequence[str] = (),
    outer_types: Mapping[str, Any] = {},
) -> Graph:
    if proto.sparse_initializer:
        raise Error("the model has sparse initializers, which are not supported")
    described = (*proto.value_info, *proto.output, *proto.input)
    types = {x.name: x.type for x in described if x.type.WhichOneof("value")}
    reader = _Reader(opsets, file, {**outer_types, **types})
    for each in proto.initializer:
        reader.constant(each.name, _array(each))
    inputs = [*(x.name for x in proto.input), *captured]
    return reader.graph(inputs, proto.node, [x.name for x in proto.output])


def _with_types(model: onnx.ModelProto) -> onnx.GraphProto:
    """What inference finds only lets an operator be refused sooner."""
    with contextlib.suppress(Exception):
        return onnx.shape_inference.infer_shapes(model).graph
    return model.graph


def graph_of(model: onnx.ModelProto, file: str) -> Graph:
    return _graph(_with_types(model), _opsets(model.opset_import), file)


def _bind_attributes(nodes: Iterable[onnx.NodeProto], given: Mapping[str, AttributeProto]) -> None:
    for node in nodes:
        for each in list(node.attribute):
            name, wanted = each.name, each.ref_attr_name
            if wanted in given:
                each.CopyFrom(given[wanted])
                each.name = name
            elif wanted:
                node.attribute.remove(each)
            else:
                _bind_attributes(each.g.node, given)


def definition_of(source: Source, types: Sequence[onnx.TypeProto]) -> Graph:
    """The body of an operator that ONNX defines by others, for inputs of these types."""
    schema, proto = source.schema, source.proto
    assert schema is not None
    opset = source.opsets[schema.domain]

    def newest(versions: Sequence[int]) -> int:
        return max((x for x in versions if x <= opset), default=min(versions))

    if schema.has_context_dependent_function:
        data = schema.get_context_dependent_function_with_opset_version(
            newest(schema.context_dependent_function_opset_versions),
            proto.SerializeToString(),
            [each.SerializeToString() for each in types],
        )
    else:
        data = schema.get_function_with_opset_version(newest(schema.function_opset_versions))
    function = onnx.FunctionProto.FromString(data)
    defaults = {
        name: x.default_value for name, x in schema.attributes.items() if x.default_value.type
    }
    _bind_attributes(function.node, defaults | {each.name: each for each in proto.attribute})
    reader = _Reader({**source.opsets, **_opsets(function.opset_import)}, None, {})
    wanted = [own if name else "" for own, name in zip(function.output, proto.output, strict=False)]
    return reader.graph(function.input, function.node, wanted)
