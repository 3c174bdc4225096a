"""ONNX's models, through the interface of `onnx.backend`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad.api.models import needing, with_options
from loopgrad.errors import Error

with needing("onnx"):
    import onnx
    from onnx.backend import base

from loopgrad.importers.onnx import capture, native
from loopgrad.importers.onnx.session import Session
from loopgrad.importers.settings import Settings
from loopgrad.targets import registry

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


def _target_for(device: str) -> str | None:
    return {"CPU": "cpu", "CUDA": "cuda", "CUDA:0": "cuda"}.get(device.upper())


class Backend(base.Backend):  # type: ignore[misc]
    """The options are those of `torch.compile`, except that fallback must be asked for."""

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **options: Any) -> base.BackendRep:
        if (target := _target_for(device)) is None:
            raise ValueError(f"the device must be CPU or CUDA, not {device!r}; pass `target=`")
        for name in ("rtol", "atol"):  # ONNX's test runner passes these on.
            options.pop(name, None)
        return Session(model, with_options(Settings(target, fallback=False), options))

    @classmethod
    def is_compatible(cls, model: Any, device: str = "CPU", **options: Any) -> bool:
        """Whether nothing is known to speak against it. A call may still find something."""
        try:
            cls.prepare(model, device, **options)
        except Error:
            return False
        return True

    @classmethod
    def run_model(cls, model: Any, inputs: Any, device: str = "CPU", **options: Any) -> Any:
        return cls.prepare(model, device, **options).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **options: Any,
    ) -> Any:
        opsets = {node.domain: 1, "": options.pop("opset_version", onnx.defs.onnx_opset_version())}
        given = (
            inputs
            if isinstance(inputs, dict)
            else dict(zip(filter(None, node.input), inputs, strict=True))
        )
        feeds = {name: np.asarray(value) for name, value in given.items()}
        types = {name: native.type_of(value) for name, value in feeds.items()}
        model = native.model_of(capture.Source(node, opsets, ()), types)
        return cls.run_model(model, feeds, device, **options)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        target = _target_for(device)
        return target is not None and registry.resolve(target).runs_here()


is_compatible = Backend.is_compatible
prepare = Backend.prepare
supports_device = Backend.supports_device
run_model, run_node = Backend.run_model, Backend.run_node
