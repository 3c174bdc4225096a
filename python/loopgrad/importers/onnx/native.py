"""Running a model without loopgrad: by ONNX Runtime, or else by ONNX's reference evaluator."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from loopgrad.errors import Error, first_line
from loopgrad.importers.onnx.capture import Source
from loopgrad.support import cores

Session = Callable[[Mapping[str, Any]], list[Any]]

HAS_RUNTIME = importlib.util.find_spec("onnxruntime") is not None
_SILENT = 4


def _runtime_session(model: onnx.ModelProto, spins: bool) -> Session:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _SILENT, cores.thread_count()
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spins)))
    options.add_session_config_entry("session.force_spinning_stop", "1")
    made = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return lambda feeds: made.run(None, feeds)


def _reference_session(model: onnx.ModelProto) -> Session:
    from onnx.reference import ReferenceEvaluator

    made = ReferenceEvaluator(model)
    return lambda feeds: list(made.run(None, dict(feeds)))


def session(model: onnx.ModelProto, what: str, *, spins: bool = True) -> Session:
    """The runtime lacks some types and the newest operators."""
    chosen: Session | None = None

    def run(feeds: Mapping[str, Any]) -> list[Any]:
        nonlocal chosen
        if chosen is None and HAS_RUNTIME:
            with contextlib.suppress(Exception):
                chosen = _runtime_session(model, spins)
        try:
            chosen = chosen or _reference_session(model)
            with np.errstate(all="ignore"):
                return chosen(feeds)
        except Exception as error:
            raise Error(f"ONNX cannot run {what}: {first_line(error)}") from error

    return run


def type_of(value: Any) -> onnx.TypeProto:
    if isinstance(value, list):
        return helper.make_sequence_type_proto(type_of(value[0] if value else np.float32(0)))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), None)


def model_of(source: Source, types: Mapping[str, onnx.TypeProto]) -> onnx.ModelProto:
    """One node alone, with inputs of these types."""
    graph = helper.make_graph(
        [source.proto],
        source.proto.op_type,
        [helper.make_value_info(*pair) for pair in types.items()],
        [helper.make_empty_tensor_value_info(name) for name in source.proto.output if name],
    )
    opsets = [helper.make_opsetid(*pair) for pair in source.opsets.items()]
    version = helper.find_min_ir_version_for(opsets, ignore_unknown=True)
    return helper.make_model(graph, opset_imports=opsets, ir_version=version)


def feeds_of(source: Source, args: Sequence[Any]) -> dict[str, Any]:
    pairs = zip((*source.proto.input, *source.captured), args, strict=True)
    return {name: x if isinstance(x, list) else np.asarray(x) for name, x in pairs if name}
