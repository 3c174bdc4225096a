"""Running compiled programs on an accelerator. Only the NPU's simulator needs native code.

This has a table of drivers apart from the compiler's table of families, so that an artifact loads
no compiler code. Another package adds a driver with an entry point: a function from a description
to a `Device`, under the description's `api`, or else under its `family`.

    [project.entry-points."loopgrad.devices"]
    dsp = "my_package.device:open_device"
"""

from __future__ import annotations

import json
import pkgutil
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from loopgrad.errors import Error

if TYPE_CHECKING:
    from loopgrad.runtime.device.base import Device

_ENTRY_POINT_GROUP = "loopgrad.devices"
_BUILT_IN = {name: f"{__name__}.{name}:open_device" for name in ("cuda", "opencl", "npu")}
_opened: dict[str, Device] = {}
_lock = threading.RLock()  # One driver may build on another's device.


def _driver(name: str) -> Callable[[Mapping[str, Any]], Device]:
    if (path := _BUILT_IN.get(name)) is None:
        from importlib.metadata import entry_points  # It is slow to import, and seldom needed.

        if (found := next(iter(entry_points(group=_ENTRY_POINT_GROUP, name=name)), None)) is None:
            raise Error(f'there is no driver for "{name}": install the package that provides it')
        path = found.value
    try:
        driver: Callable[[Mapping[str, Any]], Device] = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise Error(f'cannot load the driver for "{name}" from {path}: {error}') from error
    return driver


def open_for(description: Mapping[str, Any]) -> Device:
    """The device that runs a description's code. Raises Error, which says what to install.

    All descriptions with one `api` share a device. Any other has its own, as a simulated chip does.
    """
    key = description.get("api") or json.dumps(description)
    with _lock:
        if key not in _opened:
            _opened[key] = _driver(description.get("api", description["family"]))(description)
        return _opened[key]
