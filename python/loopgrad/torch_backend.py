"""PyTorch's models: the backend of `torch.compile`, and programs of `torch.export`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from loopgrad.api.models import needing, tune_calls, with_options
from loopgrad.tuning.results import Tuning

with needing("torch"):
    import torch

from loopgrad.importers import runner, settings
from loopgrad.importers.torch import backend as _backend
from loopgrad.importers.torch import exported, recurrent

__all__ = ["backend", "load", "tune"]

# A tensor can be written in ways that leave no trace, so only the user knows that packing is safe.
_DEFAULTS = settings.Settings(pack=False)

recurrent.let_dynamo_in()


def backend(
    graph: torch.fx.GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """What `torch.compile(model, backend="loopgrad", options=...)` calls. It has no modes."""
    chosen = with_options(_DEFAULTS, options)
    if settings.is_disabled():
        return graph.forward
    return _backend.compile_graph(graph, examples, chosen)


def load(
    program: torch.export.ExportedProgram | str | os.PathLike[str], **options: Any
) -> Callable[..., Any]:
    """A program of `torch.export`, or its .pt2 file, for inference. Loading a file can run code."""
    chosen = with_options(_DEFAULTS, options)
    found = exported.read(program) if isinstance(program, str | os.PathLike) else program
    if not isinstance(found, torch.export.ExportedProgram):
        raise TypeError(f"expected an ExportedProgram or a path, not {type(found).__name__}")
    return found.module() if settings.is_disabled() else exported.Exported(found, chosen)


def tune(
    function: Callable[..., Any],
    /,
    *args: Any,
    seconds: float | None = None,
    trials: int | None = None,
    progress: bool = True,
) -> list[Tuning]:
    """Call `function(*args)` once, and tune the generated code that ran, a backward pass included.

    The limits are as for `lg.tune`, and are shared among the regions by the time that each takes.
    """
    with runner.recording() as calls:
        function(*args)
    with torch.no_grad():
        return tune_calls(calls, seconds, trials, progress)
