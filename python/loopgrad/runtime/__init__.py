"""Calling compiled code. Nothing here imports the compiler."""

from loopgrad.runtime.artifact import Artifact, load
from loopgrad.runtime.device.arrays import DeviceArray

__all__ = ["Artifact", "DeviceArray", "load"]
