"""A PyTorch model, or a program of `torch.export`."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch._dynamo.utils import counters
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from loopgrad.errors import Error, first_line
from loopgrad.importers.graph import Node
from loopgrad.importers.torch import backend, capture, exported, recurrent, tensors
from loopgrad.importers.torch.framework import TORCH
from loopgrad.porting.models.base import CAPTURING, Model

_NEARLY_ELEMENTWISE = ("aten._native_batch_norm_legit_no_training.default", "aten._to_copy.default")

_REPRODUCER = """\
from math import inf, nan

import torch
from torch import device

data = np.load(HERE / {data!r})
inputs = [torch.from_numpy(data[f"arr_{{k}}"]).to(dtype) for k, dtype in enumerate({dtypes})]


def operator(*x):
    found = torch.ops.{operator}({arguments})
    return found if isinstance(found, (tuple, list)) else [found]


compiled = torch.compile(operator, backend="loopgrad", fullgraph=True, options=OPTIONS)
found = [y.double().numpy() for y in compiled(*inputs)]
exact = operator(*(x.double() if x.is_floating_point() else x for x in inputs))
exact = [y.double().numpy() for y in exact]
"""


class _Code(str):
    """Source text, which `repr` shows without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [each for each in pytree.tree_leaves(tree) if isinstance(each, torch.Tensor)]


class TorchModel(Model):
    framework = TORCH
    packages = ("torch",)

    def __init__(
        self, name: str, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        super().__init__(name)
        self.notes.append(
            'Weights are packed or uploaded once here. Pass the option "pack": True for the same.'
        )
        self._leaves, self._spec = pytree.tree_flatten((tuple(args), dict(kwargs)))
        self.inputs = _tensors(self._leaves)
        self._captured: Callable[..., Any]
        if isinstance(model, ExportedProgram):
            self._captured, model = exported.Exported(model, CAPTURING), model.module()
        else:
            if isinstance(model, torch.nn.Module) and any(x.training for x in model.modules()):
                self.notes.append(
                    "The model was in training mode, and was put into evaluation mode."
                )
                model.eval()
            recurrent.let_dynamo_in()
            torch._dynamo.reset()
            counters["graph_break"].clear()
            self._captured = torch.compile(model, backend=_capture, dynamic=False)
        self._model, is_module = model, isinstance(model, torch.nn.Module)
        self._state = model.state_dict() if is_module else {}
        self._buffers = [
            (x, x.clone()) for x in (*(model.buffers() if is_module else ()), *self.inputs)
        ]
        devices = {x.device for x in (*self.inputs, *_tensors(self._state))}
        if cuda := next((x for x in devices if x.type == "cuda"), None):
            self.device = torch.cuda.get_device_name(cuda)

    def _call(self, function: Callable[..., Any]) -> list[Any]:
        given = iter(self.inputs)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in self._leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self._spec)
        with torch.no_grad():
            return _tensors(function(*args, **kwargs))

    def native(self) -> list[Any]:
        try:
            return self._call(self._model)
        except Exception as error:
            problem = f"{type(error).__name__}: {first_line(error)}"
            raise Error(f"{self.name} does not run on its inputs: {problem}") from None

    def captured(self) -> list[Any]:
        try:
            found = self._call(self._captured)
        except torch._dynamo.exc.TorchDynamoException as error:
            cause = first_line(getattr(error, "inner_exception", error))
            raise Error(f"PyTorch cannot capture {self.name}: {cause}") from None
        if not isinstance(self._captured, exported.Exported):
            self.graph_breaks = {
                why.partition("\n")[0]: n for why, n in counters["graph_break"].items()
            }
        return found

    def use_inputs(self, arrays: Sequence[NDArray[Any]]) -> None:
        super().use_inputs(arrays)
        self._buffers += [(x, x.clone()) for x in self.inputs]

    def inferring(self) -> Any:
        return torch.no_grad()

    def reset(self) -> None:
        torch.manual_seed(0)
        with torch.no_grad():
            for buffer, first in self._buffers:
                if not torch.equal(buffer, first):
                    buffer.copy_(first)

    def wait(self) -> None:
        if self.device != "cpu":
            torch.cuda.synchronize()

    def weights(self) -> Iterable[NDArray[Any]]:
        self.reset()
        return self.arrays(self._state.values())

    def array(self, value: Any) -> NDArray[Any] | None:
        if not isinstance(value, torch.Tensor):
            return np.asarray(value) if isinstance(value, int | float) else None
        value = value.detach().dequantize() if value.is_quantized else value.detach().to_dense()
        value = torch.view_as_real(value.resolve_conj()) if value.is_complex() else value
        if value.dtype not in tensors.DTYPES:
            value = value.float() if value.is_floating_point() else value.long()
        return tensors.to_array(value)

    def like(self, array: NDArray[Any], example: Any) -> Any:
        return tensors.from_array(np.array(array)).to(example.device, example.dtype)

    def widened(self, value: Any) -> Any:
        if isinstance(value, list):
            return [*map(self.widened, value)]
        dtype = value.dtype if isinstance(value, torch.Tensor) else value
        if not isinstance(dtype, torch.dtype) or not (dtype.is_floating_point or dtype.is_complex):
            return value
        wide = torch.complex128 if dtype.is_complex else torch.float64
        return wide if value is dtype else value.to(wide)

    def narrowed(self, value: Any, meta: Any) -> Any:
        return value.to(meta.dtype) if isinstance(meta, torch.Tensor) else value

    def run_widened(self, node: Node, args: list[Any]) -> list[Any]:
        return TORCH.run(node, self.widened(args))

    def is_elementwise(self, node: Node) -> bool:
        tags = getattr(node.source and node.source.target, "tags", ())
        return torch.Tag.pointwise in tags or node.operator in _NEARLY_ELEMENTWISE

    def reproducer(
        self, node: Node, args: list[Any], stem: str
    ) -> tuple[str, dict[str, bytes]] | None:
        if not node.operator.startswith("aten.") or node.operator == capture.APPLY_MASK:
            return None
        given = _tensors(args)
        places = (_Code(f"x[{k}]") for k in range(len(given)))
        shown = [*map(repr, pytree.tree_map_only(torch.Tensor, lambda _: next(places), args))]
        for k, name in enumerate(reversed(capture.keywords_of(node.source)), 1):
            shown[-k] = f"{name}={shown[-k]}"
        data = io.BytesIO()
        np.savez_compressed(
            data, *self.arrays(x.float() if x.dtype == torch.bfloat16 else x for x in given)
        )
        fields = {
            "data": f"{stem}.npz",
            "dtypes": [x.dtype for x in given],
            "operator": node.operator,
        }
        return _REPRODUCER.format(**fields, arguments=", ".join(shown)), {
            f"{stem}.npz": data.getvalue()
        }


def _capture(graph: torch.fx.GraphModule, examples: Sequence[Any]) -> Any:
    return backend.compile_graph(graph, examples, CAPTURING)
