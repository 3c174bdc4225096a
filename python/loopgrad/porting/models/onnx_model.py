"""An ONNX model."""

from __future__ import annotations

import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from loopgrad.dtypes import is_float
from loopgrad.errors import Error
from loopgrad.importers.graph import Node, Ref
from loopgrad.importers.onnx import capture, files, native
from loopgrad.importers.onnx.framework import ONNX
from loopgrad.importers.onnx.operators import LOWERINGS, pointwise
from loopgrad.importers.runner import Runner
from loopgrad.porting.models.base import CAPTURING, Model

_NARROW = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)

_REPRODUCER = """\
from onnx.reference import ReferenceEvaluator

from loopgrad import onnx_backend

data = np.load(HERE / {data!r})
inputs = {{name: data[f"arr_{{k}}"] for k, name in enumerate({names!r})}}
found = onnx_backend.run_model(HERE / {model!r}, inputs, **OPTIONS)
exact = ReferenceEvaluator(str(HERE / {model!r})).run(None, inputs)
"""


def _widen_tensor(tensor: TensorProto) -> None:
    if tensor.data_type in _NARROW:
        wide = numpy_helper.to_array(tensor).astype(np.float64)
        tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))


def _widen_node(node: onnx.NodeProto) -> None:
    for each in node.attribute:
        if each.name in ("to", "dtype") and each.i in _NARROW:
            each.i = TensorProto.DOUBLE
        elif each.HasField("t"):
            _widen_tensor(each.t)
        for tensor in each.g.initializer:
            _widen_tensor(tensor)
        for value in (*each.g.input, *each.g.output, *each.g.value_info):
            if value.type.tensor_type.elem_type in _NARROW:
                value.type.tensor_type.elem_type = TensorProto.DOUBLE
        for inner in each.g.node:
            _widen_node(inner)


def _random_input(ref: Ref, rng: np.random.Generator) -> NDArray[Any]:
    dtype, shape = files.dtype_of(ref.meta), files.shape_of(ref.meta)
    if dtype is None or shape is None or dtype.hasobject:
        raise Error(f"the input {ref.name!r} cannot be made up; give it with --input")
    sizes = [n if isinstance(n, int) else 1 for n in shape]
    return (rng.standard_normal(sizes) if is_float(dtype) else np.ones(sizes)).astype(dtype)


class OnnxModel(Model):
    framework = ONNX
    packages = ("onnx", "onnxruntime")

    def __init__(
        self, name: str, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        super().__init__(name)
        proto, file = files.read(model)
        self._graph = graph = capture.graph_of(proto, file)
        if not (args or kwargs) and graph.inputs:
            self.notes.append(
                "No inputs were given: floats are random, and integers and open extents are 1."
            )
            rng = np.random.default_rng(0)
            args = [_random_input(ref, rng) for ref in graph.inputs]
        try:
            given = files.bind(graph, args, kwargs)
            self.inputs = [np.asarray(given[ref]) for ref in graph.inputs]
            for pair in zip(graph.inputs, self.inputs, strict=True):
                files.check(*pair)
        except TypeError as error:
            raise Error(str(error)) from None
        self._session, self._runner = native.session(proto, name), Runner(ONNX, graph, CAPTURING)
        self._wide: dict[Node, Node] = {}

    def native(self) -> list[Any]:
        return self._session(
            {x.name: y for x, y in zip(self._graph.inputs, self.inputs, strict=True)}
        )

    def captured(self) -> list[Any]:
        return self._runner(*self.inputs)

    def weights(self) -> Iterable[NDArray[Any]]:
        return map(np.asarray, self._graph.constants.values())

    def array(self, value: Any) -> NDArray[Any] | None:
        is_numeric = isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OSU"
        return np.asarray(value) if is_numeric else None

    def like(self, array: NDArray[Any], example: Any) -> Any:
        return array.astype(example.dtype)

    def widened(self, value: Any) -> Any:
        if isinstance(value, list):
            return [*map(self.widened, value)]
        is_real = isinstance(value, np.ndarray) and is_float(value.dtype)
        return np.asarray(value, np.float64) if is_real else value

    def narrowed(self, value: Any, meta: Any) -> Any:
        return value if (dtype := files.dtype_of(meta)) is None else value.astype(dtype)

    def run_widened(self, node: Node, args: list[Any]) -> list[Any]:
        source = node.source
        if node not in self._wide:
            _widen_node(proto := onnx.NodeProto.FromString(source.proto.SerializeToString()))
            self._wide[node] = Node(
                node.operator, node.args, node.outputs, source._replace(proto=proto)
            )
        formal = source.schema.inputs if source.schema else []

        def takes_doubles(k: int) -> bool:
            is_formal = formal and k < len(source.proto.input)
            return not is_formal or "tensor(double)" in formal[min(k, len(formal) - 1)].types

        given = [
            self.widened(x) if takes_doubles(k) else ref and self.narrowed(x, ref.meta)
            for k, (x, ref) in enumerate(zip(args, node.args, strict=True))
        ]
        return ONNX.run(self._wide[node], given)

    def is_elementwise(self, node: Node) -> bool:
        lowering = LOWERINGS.get(node.operator)
        is_listed = lowering is not None and lowering.function.__module__ == pointwise.__name__
        return is_listed or node.operator in ("BatchNormalization", "Log")

    def reproducer(
        self, node: Node, args: list[Any], stem: str
    ) -> tuple[str, dict[str, bytes]] | None:
        feeds, data = native.feeds_of(node.source, args), io.BytesIO()
        if any(isinstance(x, list) or x.dtype.kind not in "biuf" for x in feeds.values()):
            return None
        model = native.model_of(node.source, {name: native.type_of(x) for name, x in feeds.items()})
        np.savez_compressed(data, *feeds.values())
        code = _REPRODUCER.format(data=f"{stem}.npz", model=f"{stem}.onnx", names=list(feeds))
        return code, {f"{stem}.npz": data.getvalue(), f"{stem}.onnx": model.SerializeToString()}
