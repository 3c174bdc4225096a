"""Loading a model from a file, or from what a user's function returns."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from loopgrad.api.models import needing
from loopgrad.errors import Error
from loopgrad.porting.models.base import Model

_RETURN = "must return a model and its inputs: a tensor, a tuple of them, or a dict"


def _torch_model(name: str, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Model:
    from loopgrad.porting.models.torch_model import TorchModel

    return TorchModel(name, model, args, kwargs)


def _onnx_model(name: str, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Model:
    with needing("onnx"):
        from loopgrad.porting.models.onnx_model import OnnxModel

    return OnnxModel(name, model, args, kwargs)


def from_file(path: Path, args: Sequence[Any], named: Mapping[str, Any]) -> Model:
    if path.suffix.lower() == ".onnx":
        return _onnx_model(path.name, path, args, named)
    with needing("torch"):
        from loopgrad.importers.torch import exported, tensors

    program = exported.read(path)
    if not (args or named) and program.example_inputs is None:
        raise Error(f"{path} was saved without example inputs; give them with --input")
    given = [
        tensors.from_array(x) if isinstance(x, np.ndarray) else x for x in (*args, *named.values())
    ]
    inputs = (given[: len(args)], dict(zip(named, given[len(args) :], strict=True)))
    return _torch_model(path.name, program, *(inputs if given else program.example_inputs))


def from_result(name: str, result: Any) -> Model:
    """`result` is what a user's function has returned."""
    if not isinstance(result, tuple | list) or len(result) not in (2, 3):
        raise Error(f"{name} {_RETURN}")
    model, inputs, kwargs = result[0], result[1], result[2] if result[2:] else {}
    if isinstance(inputs, Mapping):
        inputs, kwargs = (), inputs
    args = inputs if isinstance(inputs, tuple | list) else (inputs,)
    onnx, torch = sys.modules.get("onnx"), sys.modules.get("torch")
    if onnx and isinstance(model, onnx.ModelProto):
        return _onnx_model(name, model, args, kwargs)
    if not (torch and callable(model) and isinstance(kwargs, Mapping)):
        raise Error(f"{name} {_RETURN}. A {type(model).__name__} is no model of PyTorch or ONNX.")
    return _torch_model(name, model, args, kwargs)
