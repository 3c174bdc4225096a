"""Calling compiled code. Nothing here imports the compiler."""

import contextlib
import os
from typing import TYPE_CHECKING

from loopgrad.runtime.device.arrays import DeviceArray
from loopgrad.support import cgroups

if TYPE_CHECKING:
    from loopgrad.runtime.artifact import Artifact, load

__all__ = ["Artifact", "DeviceArray", "load"]

with contextlib.suppress(ImportError):  # A GPU's artifact runs without this extension.
    from loopgrad.runtime import _native

    _native.set_control_groups([*map(os.fsencode, cgroups.folders("memory"))])


def __getattr__(name: str) -> object:
    """Few programs load artifacts, and that code would be a third of the time of an import."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import loopgrad.runtime.artifact

    return getattr(loopgrad.runtime.artifact, name)
