"""Running compiled programs on an accelerator. Only the NPU's simulator needs native code."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Mapping
from typing import Any

from loopgrad.runtime.device.base import Device

__all__ = ["Device", "open_for"]

_opened: dict[object, Device] = {}
_lock = threading.Lock()


def open_for(description: Mapping[str, Any]) -> Device:
    """The device that runs a description's code. Raises Error, which says what to install."""
    kind = description.get("api", description["family"])
    key = tuple(description.items()) if kind == "npu" else kind
    with _lock:
        if key not in _opened:
            _opened[key] = importlib.import_module(f"{__name__}.{kind}").open_device(description)
        return _opened[key]
