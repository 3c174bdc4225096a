"""Tuning a program's choices and kernels, and pinning them by hand."""

from __future__ import annotations

import math
import numbers
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from loopgrad.api.core import check_callable
from loopgrad.driver.compiled import Compiled
from loopgrad.staging import tracing
from loopgrad.tuning.results import Choice, Kernel, Tuning

_Target = str | os.PathLike[str] | None

_DEFAULT_SECONDS = 30
_WHOLE = "a whole number from 0 up"


def _compiled(fn: Callable[..., Any], target: _Target) -> Compiled:
    check_callable(fn)
    if tracing.call is not None:
        raise TypeError("the tuner cannot be used inside compiled code")
    if isinstance(fn, Compiled):
        return Compiled(fn._program, target or fn._target)
    return Compiled(fn, target or "cpu")


def _check(name: str, value: Any, kind: type, wanted: str) -> None:
    if not isinstance(value, kind) or isinstance(value, bool):
        raise TypeError(f"`{name}` must be {wanted}, not {type(value).__name__}")
    if not 0 <= value < math.inf or (name == "seconds" and not value):  # type: ignore[operator]
        raise ValueError(f"`{name}` must be {wanted}, not {value}")


def time_limit(seconds: float | None, trials: int | None) -> float:
    if seconds is not None:
        _check("seconds", seconds, numbers.Real, "a positive number")
    _check("trials", 0 if trials is None else trials, numbers.Integral, _WHOLE)
    return seconds or (_DEFAULT_SECONDS if trials is None else math.inf)


def tune(
    fn: Callable[..., Any],
    *args: Any,
    target: _Target = None,
    seconds: float | None = None,
    trials: int | None = None,
    seed: int = 0,
    model: str | None = None,
    search: str = "evolution",
    pretrained: bool = True,
    ray: str | None = None,
    progress: bool = True,
    table: bool = True,
) -> Tuning:
    """Find faster choices and kernels' plans for `fn(*args)`, and store them for all later calls.

    `fn` is a function or anything compiled, such as `lg.grad(f)`. The arguments are not changed.
    The target defaults to that of `fn`, or else to "cpu".

    It stops after `seconds` or `trials`, whichever comes first, and with neither after 30 seconds.
    Without `trials`, it also stops once the program is at its limit.
    `model` is "mlp" or "trees", and `search` is "evolution", "annealing" or "random". Without
    `pretrained`, the model learns from this program alone. `ray` is the address of a cluster to
    measure on. `progress` and the closing `table` are shown on standard error.
    """
    start, compiled = time.monotonic(), _compiled(fn, target)
    limits = time_limit(seconds, trials), math.inf if trials is None else trials
    _check("seed", seed, numbers.Integral, _WHOLE)
    from loopgrad.costmodel import files
    from loopgrad.tuning import program
    from loopgrad.tuning.search import check_strategy
    from loopgrad.tuning.session import Settings

    kind = files.kind_named(model or files.DEFAULT_KIND).kind
    settings = Settings(start, *limits, int(seed), kind, check_strategy(search), pretrained)
    result = program.tune(compiled._program, args, compiled._target, settings, ray, progress)
    if table:
        print(result, file=sys.stderr)
    return result


def kernels(fn: Callable[..., Any], *args: Any, target: _Target = None) -> list[Kernel]:
    """The distinct kernels of `fn(*args)` with the plans that they get, without running it."""
    from loopgrad.tuning import pins

    lowered = _compiled(fn, target).lower(*args)
    return pins.kernels(lowered._traced, lowered._target)


def list_choices(fn: Callable[..., Any], *args: Any, target: _Target = None) -> list[Choice]:
    """The choices that compiling `fn(*args)` makes, with their candidates, without running it."""
    from loopgrad.tuning import pins

    lowered = _compiled(fn, target).lower(*args)
    return pins.choices(lowered._traced, lowered._target)


def _check_kernel(kernel: Any) -> None:
    if not isinstance(kernel, Kernel | Choice):
        raise TypeError(
            "expected one of the kernels that lg.kernels gives, or of the choices that "
            f"lg.list_choices gives, not {type(kernel).__name__}"
        )


def pin(kernel: Kernel | Choice, plan: str | None = None, **fields: Any) -> str:
    """Store a plan for a kernel, which later calls use and the tuner leaves alone. Returns it.

    The plan is the kernel's present one, changed by the fields in the text `plan` and in `fields`.
    For a choice, `plan` is the knobs of one of its candidates.
    """
    from loopgrad.tuning import pins

    _check_kernel(kernel)
    if not isinstance(plan, str | None):
        raise TypeError(f"`plan` must be a string, not {type(plan).__name__}")
    if isinstance(kernel, Kernel):
        return pins.pin(kernel, plan, fields)
    if fields:
        raise TypeError('a choice has no fields: give its knobs, as in lg.pin(choice, "none")')
    return pins.pin_choice(kernel, plan)


def unpin(kernel: Kernel | Choice) -> None:
    """Let a kernel or a choice go back to what was tuned, or else to its default."""
    from loopgrad.tuning import pins

    _check_kernel(kernel)
    pins.unpin(kernel)
