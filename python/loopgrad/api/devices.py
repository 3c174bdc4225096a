"""Keeping arrays on an accelerator."""

from __future__ import annotations

import os
from typing import Any

from loopgrad.runtime.device import arrays
from loopgrad.runtime.device.arrays import DeviceArray
from loopgrad.staging import tracing


def to_device(array: Any, target: str | os.PathLike[str]) -> DeviceArray:
    """An array on a GPU or an NPU, where a call finds it without a transfer.

    It may be NumPy's, or any that supports DLPack. One that is there already is not copied.
    """
    from loopgrad.frontend.tracer.values import element_for
    from loopgrad.targets import registry

    if tracing.call is not None:
        raise TypeError("`to_device` cannot be used inside compiled code")
    device = registry.resolve(os.fspath(target)).open_device()
    found = arrays.as_array(array)
    element_for(found.dtype)
    return arrays.to_device(found, device)
