"""From what Dynamo or `torch.export` captured to runners."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch import fx
from torch._dynamo.backends.common import aot_autograd

from loopgrad.importers.runner import Runner
from loopgrad.importers.settings import Settings
from loopgrad.importers.torch import capture, decompositions, recurrent
from loopgrad.importers.torch.framework import TORCH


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
        decompositions=decompositions.table(),
    )(module, examples)


def to_core(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    return program.run_decompositions(decompositions.table() | recurrent.DECOMPOSITIONS)
