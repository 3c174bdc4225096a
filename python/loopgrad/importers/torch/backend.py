"""From what Dynamo or `torch.export` captured to runners."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch import fx
from torch._decomp import core_aten_decompositions
from torch._dynamo.backends.common import aot_autograd

from loopgrad.importers.runner import Runner
from loopgrad.importers.settings import Settings
from loopgrad.importers.torch import capture, recurrent
from loopgrad.importers.torch.aten import LOWERINGS
from loopgrad.importers.torch.framework import TORCH


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's way to Core ATen, for the operators that we do not have ourselves."""
    return {op: rule for op, rule in core_aten_decompositions().items() if str(op) not in LOWERINGS}


def compile_graph(module: fx.GraphModule, examples: Sequence[Any], settings: Settings) -> Any:
    def compiler(settings: Settings) -> Callable[..., Any]:
        return lambda part, _: make_boxed_func(Runner(TORCH, capture.graph_of(part), settings))

    recurrent.keep_whole(module)
    # Training changes the weights before a packed copy could pay.
    for_training = compiler(dataclasses.replace(settings, pack=False))
    return aot_autograd(
        inference_compiler=compiler(settings),
        fw_compiler=for_training,
        bw_compiler=for_training,
        partition_fn=min_cut_rematerialization_partition,
        decompositions=decompositions(),
    )(module, examples)


def to_core(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    return program.run_decompositions(decompositions() | recurrent.DECOMPOSITIONS)
