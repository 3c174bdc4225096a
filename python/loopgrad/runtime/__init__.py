"""Calling compiled code. Nothing here imports the compiler."""

import os

from loopgrad import _cgroups
from loopgrad.runtime import _native
from loopgrad.runtime.artifact import Artifact, load
from loopgrad.runtime.device.arrays import DeviceArray

__all__ = ["Artifact", "DeviceArray", "load"]

_native.set_control_groups([*map(os.fsencode, _cgroups.folders("memory"))])
