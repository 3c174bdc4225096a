"""Calling compiled code. Nothing here imports the compiler."""

import contextlib
import os

from loopgrad.runtime.artifact import Artifact, load
from loopgrad.runtime.device.arrays import DeviceArray
from loopgrad.support import cgroups

__all__ = ["Artifact", "DeviceArray", "load"]

with contextlib.suppress(ImportError):  # A GPU's artifact runs without this extension.
    from loopgrad.runtime import _native

    _native.set_control_groups([*map(os.fsencode, cgroups.folders("memory"))])
