"""From what Dynamo or `torch.export` captured to runners."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._guards import CompileContext, TracingContext, detect_fake_mode

from loopgrad.driver import recompiles
from loopgrad.errors import Span
from loopgrad.importers import routing
from loopgrad.importers.runner import Runner
from loopgrad.importers.settings import Settings
from loopgrad.importers.torch import (
    capture,
    decompositions,
    interpolation,
    names,
    offsets,
    overlap,
    recurrent,
)
from loopgrad.importers.torch.framework import TORCH
from loopgrad.staging.assumptions import Assumption, Failure
from loopgrad.staging.identity import Label

_Function = Callable[..., Any]

_MAX_LAYOUTS = 8
"""How many ways of overlapping a graph is compiled for."""


def _through_aot(
    module: fx.GraphModule, examples: Sequence[Any], settings: Settings
) -> tuple[_Function, list[bool]]:
    """A function of the inputs, and whether it writes each input of its functional graph."""
    writes: list[bool] = []

    def compiler(settings: Settings, part: fx.GraphModule, _: Any) -> Any:
        return make_boxed_func(Runner(TORCH, capture.graph_of(part), settings))

    def forward(settings: Settings, *args: Any) -> Any:
        if context := TracingContext.try_get():
            writes[:] = [each.mutates_data for each in context.fw_metadata.input_info]
        return compiler(settings, *args)

    # Training changes the weights before a packed copy could pay.
    for_training = dataclasses.replace(settings, pack=False)
    with interpolation.as_in_eager_mode():
        function = aot_autograd(
            inference_compiler=functools.partial(forward, settings),
            fw_compiler=functools.partial(forward, for_training),
            bw_compiler=functools.partial(compiler, for_training),
            partition_fn=min_cut_rematerialization_partition,
            decompositions=decompositions.table(),
        )(module, examples)
    return function, writes


def _storage(value: Any) -> int | None:
    return value.untyped_storage()._cdata if overlap.is_dense(value) else None


def _separated(module: fx.GraphModule, examples: Sequence[Any]) -> list[Any]:
    """The examples, with a fake tensor of its own for each that shares its storage."""
    storages, found = [*map(_storage, examples)], list(examples)
    for k, node in enumerate(module.graph.find_nodes(op="placeholder")):
        if storages[k] is not None and storages.count(storages[k]) > 1:
            like = node.meta["example_value"]  # Its extents may be symbols.
            with detect_fake_mode(examples):
                fake = torch.empty_strided(
                    like.shape, like.stride(), dtype=like.dtype, device=like.device
                ).requires_grad_(examples[k].requires_grad)
                found[k] = fake if examples[k].is_leaf else fake.clone()
    return found


def _for_separate_inputs(
    module: fx.GraphModule, examples: Sequence[Any], settings: Settings
) -> tuple[_Function, list[bool]]:
    """AOTAutograd merges or refuses overlapping examples, and later calls may not be like them."""
    with contextlib.suppress(AssertionError):  # One with another cause is raised again below.
        function, writes = _through_aot(module, examples, settings)
        if not any(writes) or len(writes) >= len(examples):
            return function, writes
    return _through_aot(module, _separated(module, examples), settings)


def _base_layout(x: torch.Tensor) -> object:
    base = x._base
    return x.untyped_storage().nbytes() if base is None else (base.shape, base.stride())


def _layout(inputs: Sequence[Any], pairs: Sequence[tuple[int, int]]) -> tuple[object, ...]:
    """All that a compile for overlapping inputs takes as constant."""
    storages = [*map(_storage, inputs)]
    return *pairs, *(
        (x.shape, x.stride(), x.storage_offset(), storages.index(storage), _base_layout(x))
        if storage is not None
        else getattr(x, "shape", x)
        for x, storage in zip(inputs, storages, strict=True)
    )


def _label_of_frame() -> Label:
    """The Python function that Dynamo is compiling, if Dynamo is the caller."""
    if not (codes := TracingContext.get_traced_code()):
        return Label("the PyTorch graph")
    code = codes[0]
    return Label(code.co_qualname, Span(code.co_filename, code.co_firstlineno))


class _Graph:
    """A graph of Dynamo's, compiled for separate inputs, and again for each way they overlap."""

    def __init__(self, module: fx.GraphModule, examples: Sequence[Any], settings: Settings) -> None:
        self._module, self._settings = module, settings
        self._label = _label_of_frame()
        compile_id = CompileContext.current_compile_id()
        if compile_id is not None and compile_id.frame_compile_id:
            detail = "Dynamo captured a new graph, and TORCH_LOGS=recompiles shows why"
            recompiles.log(self._label, [Failure(Assumption.DYNAMO_GUARDS, detail)])
        self._addressed = offsets.addressed(module)
        self._function, writes = _for_separate_inputs(module, examples, settings)
        # A subclass is passed in parts, and then the positions are not those of the inputs.
        flags = writes if len(writes) == len(examples) else [any(writes)] * len(examples)
        self._written: Collection[int] = {k for k, flag in enumerate(flags) if flag}
        self._for_layouts: dict[tuple[object, ...], _Function | None] = {}
        self._revision = -1

    def _log_overlap(self, pairs: list[tuple[int, int]]) -> None:
        nodes = self._module.graph.find_nodes(op="placeholder")
        details = (
            f"the inputs `{nodes[j].name}` and `{nodes[k].name}` overlap, and one is written"
            for j, k in pairs
        )
        recompiles.log(self._label, [Failure(Assumption.ALIASING, each) for each in details])

    def _merged(self, inputs: Sequence[Any], pairs: list[tuple[int, int]]) -> _Function | None:
        """AOTAutograd traces views of one storage as such, with their offsets as constants."""
        if any(_storage(inputs[j]) != _storage(inputs[k]) for j, k in pairs):
            return None
        layout = _layout(inputs, pairs)
        if layout not in self._for_layouts and len(self._for_layouts) < _MAX_LAYOUTS:
            self._log_overlap(pairs)
            try:
                # It would replay a result's views on the merged base, not on the viewed input.
                with torch._functorch.config.patch(view_replay_for_aliased_outputs=False):
                    function, _ = _through_aot(self._module, inputs, self._settings)
            except (RuntimeError, AssertionError):  # It refuses views of different types, for one.
                function = None
            self._for_layouts[layout] = function
        return self._for_layouts.get(layout)

    def __call__(self, *inputs: Any) -> Any:
        if self._revision != routing.revision:
            self._revision = routing.revision
            names.warn_of_export_only(routing.replaced(self._settings.target))
        if self._addressed and offsets.any_shifted(inputs, self._addressed):
            overlap.report_fallback(self._settings.fallback, *offsets.FALLBACK)
            return self._module(*inputs)
        if not (self._written and (pairs := overlap.pairs(inputs, self._written))):
            return self._function(*inputs)
        if merged := self._merged(inputs, pairs):
            return merged(*inputs)
        overlap.report_fallback(self._settings.fallback, *overlap.FALLBACK)
        return self._module(*inputs)


def compile_graph(module: fx.GraphModule, examples: Sequence[Any], settings: Settings) -> _Function:
    recurrent.keep_whole(module)
    return _Graph(module, examples, settings).__call__


def to_core(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    return program.run_decompositions(decompositions.table() | recurrent.DECOMPOSITIONS)
