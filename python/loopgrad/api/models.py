"""What the interfaces to PyTorch and ONNX share."""

from __future__ import annotations

import contextlib
import difflib
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from loopgrad.api.tuning import time_limit, tune
from loopgrad.driver.compiled import Compiled
from loopgrad.errors import Error
from loopgrad.importers import routing
from loopgrad.tuning.results import Tuning

if TYPE_CHECKING:
    from loopgrad.importers.runner import Call
    from loopgrad.importers.settings import Settings

_LEAST_SECONDS = 1
_TORCH_NAMESPACES = "aten", "prims", "higher_order", "torch", "loopgrad"
_ONNX_DOMAIN = "ai.onnx."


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


def _why_unknown(name: str) -> str | None:
    """Why no graph can contain an operator of this name, or None. Custom operators always pass."""
    namespace, _, rest = name.partition(".")
    if namespace in _TORCH_NAMESPACES:
        with needing("torch"):
            import torch  # noqa: F401
        from loopgrad.importers.torch import names

        return names.objection(name)
    if rest or name == "*":
        return None
    with needing("onnx"):
        from onnx import defs

    if defs.has(name):
        return None
    known = {each.name.lower(): each.name for each in defs.get_all_schemas() if not each.domain}
    close = [known[x] for x in difflib.get_close_matches(name.lower(), known, 1)]
    return (
        f"ONNX has no such operator{''.join(f' (is it {x}?)' for x in close)}. PyTorch's names "
        f"start with aten., and your own operator in ONNX's domain is {_ONNX_DOMAIN}{name}"
    )


def checked_name(operator: Any, participle: str) -> str:
    """An operator's name as graphs have it. `participle` says what the user wants done to it."""
    name = routing.operator_name(operator)
    if reason := _why_unknown(name):
        raise Error(
            f"{name} cannot be {participle}: {reason}\n"
            "Hint: `lg.routes()` and `loopgrad port` list the operators that a model runs"
        )
    return name if name.count(".") != 2 else name.removeprefix(_ONNX_DOMAIN)


def with_options(defaults: Settings, options: Mapping[str, Any] | None) -> Settings:
    """The settings for a user's options. A name in `exclude` that no graph can hold is refused."""
    chosen = defaults.changed(options)
    return chosen.changed({"exclude": [checked_name(x, "excluded") for x in chosen.exclude]})


def replace_operator(
    operator: Any, function: Callable[..., Any], *, target: str | None = None
) -> routing.Replacement:
    """Run `function` in place of an operator of PyTorch or ONNX, on one target or on all.

    It is called as the operator is: with tensors for PyTorch, and with arrays and attributes for
    ONNX. The result has `remove()`, and is a context manager that calls it. A name that no graph
    can hold, such as that of an operator which is always decomposed, raises `lg.Error`.
    """
    if not callable(function):
        raise TypeError(f"expected a function, not {type(function).__name__}")
    name = checked_name(operator, "replaced")
    if target is not None:
        from loopgrad.targets import registry

        registry.resolve(target := os.fspath(target))
    return routing.register(routing.Replacement(name, function, target))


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
            compiled = region.compiled_for(arguments)
            found.append(tune(compiled, *arguments, **limits, progress=progress, table=False))
    return found
