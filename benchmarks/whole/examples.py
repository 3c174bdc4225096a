"""The gradients of the three networks of examples/."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import loopgrad as lg
import workloads


def _gradient(name: str) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    network = workloads.NETWORKS[name]
    slope = lg.value_and_grad(network.loss, memory=getattr(network.Size(), "memory", None))
    return slope, workloads.loss_arguments(name)


PROGRAMS = {f"`{name}`": functools.partial(_gradient, name) for name in workloads.NETWORKS}
