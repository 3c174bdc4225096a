"""Reading a model, and checking what it is called with."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.lib import NumpyVersion
from onnx import external_data_helper, helper, inliner

from loopgrad.errors import Error, first_line
from loopgrad.importers.graph import Graph, Ref

_SAFE_ONNX = "1.24.0"
"""Older releases can follow a link out of the model's folder."""


def read(model: Any) -> tuple[onnx.ModelProto, str]:
    """From a path, bytes or a message. Also gives a name for its nodes' places."""
    if not isinstance(model, onnx.ModelProto | bytes | str | os.PathLike):
        raise TypeError(f"expected an ONNX model or its path, not {type(model).__name__}")
    path = Path(model) if isinstance(model, str | os.PathLike) else None
    shown = path or "the model"
    if not isinstance(model, onnx.ModelProto):
        try:
            model = onnx.load_model_from_string(path.read_bytes() if path else model)
        except DecodeError:
            raise Error(f"{shown} is truncated, or is not an ONNX model") from None
    if not (model.HasField("graph") and model.opset_import):
        raise Error(f"{shown} is truncated, or is not an ONNX model: it has no graph or no opset")
    _load_external_data(model, path)
    return inliner.inline_local_functions(
        model
    ) if model.functions else model, path.name if path else "onnx"


def _load_external_data(model: onnx.ModelProto, path: Path | None) -> None:
    for tensor in filter(
        external_data_helper.uses_external_data, external_data_helper._get_all_tensors(model)
    ):
        location = next((x.value for x in tensor.external_data if x.key == "location"), "")
        problem = f"the weight {tensor.name!r} is in the external file {location!r}"
        if path is None:
            raise Error(f"{problem}, so the model must be given by its path")
        if NumpyVersion(onnx.__version__) < _SAFE_ONNX:
            raise Error(
                f"{problem}, which needs onnx {_SAFE_ONNX} or later, not {onnx.__version__}"
            )
        if not (path.parent / location).is_file():
            raise Error(f"{problem}, which is missing beside {path}")
        try:
            external_data_helper.load_external_data_for_tensor(tensor, str(path.parent))
        except (onnx.checker.ValidationError, ValueError, OSError) as error:
            raise Error(f"{problem}, which cannot be read: {first_line(error)}") from None
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]


def dtype_of(kind: onnx.TypeProto | None) -> np.dtype[Any] | None:
    element = kind.tensor_type.elem_type if kind else 0
    return np.dtype(helper.tensor_dtype_to_np_dtype(element)) if element else None


def shape_of(kind: onnx.TypeProto | None) -> list[int | str] | None:
    if kind is None or not kind.tensor_type.HasField("shape"):
        return None
    axes = kind.tensor_type.shape.dim
    return [
        x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else x.dim_param or "?"
        for x in axes
    ]


def check(ref: Ref, value: Any) -> None:
    dtype, shape = dtype_of(ref.meta), shape_of(ref.meta)
    if dtype is None or dtype.kind == "O":
        return
    given = [n if isinstance(n, int) else "?" for n in value.shape]
    fits = shape is None or (
        len(given) == len(shape)
        and all(isinstance(n, str) or m in (n, "?") for n, m in zip(shape, given, strict=True))
    )
    if value.dtype != dtype or not fits:
        wanted, found = (str(list(x or "")).replace("'", "") for x in (shape, given))
        raise TypeError(f"the input {ref.name!r} must be {dtype}{wanted}, not {value.dtype}{found}")


def bind(graph: Graph, args: Sequence[Any], named: Mapping[str, Any]) -> dict[Ref, Any]:
    """The given values. A name may also be an initializer's."""
    names = ", ".join(ref.name for ref in graph.inputs) or "none"
    if len(args) > len(graph.inputs):
        raise TypeError(f"{len(args)} inputs are too many; the model has {names}")
    known = {ref.name: ref for ref in (*graph.constants, *graph.inputs[len(args) :])}
    if unknown := [name for name in named if name not in known]:
        raise TypeError(
            f"the input {unknown[0]!r} is unknown or given twice; the model has {names}"
        )
    found = dict(zip(graph.inputs, args, strict=False)) | {known[x]: named[x] for x in named}
    if missing := [ref.name for ref in graph.inputs if ref not in found]:
        raise TypeError(f"the input {missing[0]!r} is missing; the model has {names}")
    return found
