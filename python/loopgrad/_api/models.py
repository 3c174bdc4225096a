"""What the interfaces to PyTorch and ONNX share."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from loopgrad._api.tuning import time_limit, tune
from loopgrad._compiled import Compiled
from loopgrad._tuned import Tuning
from loopgrad.errors import Error

if TYPE_CHECKING:
    from loopgrad.importers.runner import Call

_LEAST_SECONDS = 1


class _Missing(Error, ImportError):
    """An optional package is not installed."""


@contextlib.contextmanager
def needing(package: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise _Missing(
            f'this needs {package}: install loopgrad with its extra "{package}"'
        ) from None


def from_onnx(model: Any, *, target: str | os.PathLike[str] = "cpu") -> Compiled:
    """An ONNX model, or its file, as a compiled function. It can be differentiated.

    It takes the model's inputs in order or by name. A keyword may also replace an initializer. It
    gives the one output, or a tuple of them. No operator is replaced or falls back.
    """
    with needing("onnx"):
        import onnx  # noqa: F401
    from loopgrad.importers.onnx import function

    return Compiled(function.program_of(model), target)


def tune_calls(
    calls: Sequence[Call], seconds: float | None, trials: int | None, progress: bool
) -> list[Tuning]:
    """Share the time among the regions of these calls, by how long each takes."""
    from loopgrad.importers.region import Region
    from loopgrad.importers.runner import Step

    limit = time_limit(seconds, trials)
    end = time.monotonic() + limit
    spent: dict[Region, float] = {}
    inputs: dict[Region, list[Any]] = {}

    def note(step: Step, given: list[Any]) -> None:
        if isinstance(step.run, Region):
            start = time.perf_counter()
            step.run(inputs.setdefault(step.run, given))
            spent[step.run] = spent.get(step.run, 0) + time.perf_counter() - start

    for call in calls:
        call.runner.run(call.inputs, note)
    if not spent:
        raise Error("no generated code ran, so there is nothing to tune")
    found: list[Tuning] = []
    total = sum(spent.values())
    for region in sorted(spent, key=spent.__getitem__, reverse=True):
        share = (end - time.monotonic()) * spent[region] / sum(spent.values())
        count = trials and math.ceil(trials * spent[region] / total)
        del spent[region]
        if share >= _LEAST_SECONDS or not found:
            limits: Any = {
                "seconds": max(share, _LEAST_SECONDS) if limit < math.inf else None,
                "trials": count,
            }
            arguments = region.arguments(inputs[region])
            found.append(
                tune(region.compiled, *arguments, **limits, progress=progress, table=False)
            )
    return found
