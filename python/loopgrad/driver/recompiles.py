"""The `loopgrad` logger, which says why each function was compiled.

A recompile is logged at INFO and a function's first compile at DEBUG, so Python prints neither
unless the user asks.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence

from loopgrad.staging.assumptions import Failure
from loopgrad.staging.identity import Label

_LOGGER = logging.getLogger("loopgrad")
_MAX_SHOWN = 4


def is_logged() -> bool:
    """Whether a reason is worth working out."""
    return _LOGGER.isEnabledFor(logging.INFO)


def log_first(label: Label) -> None:
    _LOGGER.debug("Compiling %s for its first call", label)


def log_fallback(label: Label, failures: Sequence[Failure]) -> None:
    """Log why a compile gave code for just one size, when that size is known to change."""
    extra = {"assumptions": [each.assumption.value for each in failures]}
    reasons = "; ".join(map(str, failures))
    _LOGGER.info("Specializing %s on its sizes: %s", label, reasons, extra=extra)


def log(label: Label, failures: Sequence[Failure], remark: str = "") -> None:
    """Log a recompile. The record's attribute `assumptions` names those that failed."""
    reasons = [*map(str, failures[:_MAX_SHOWN])]
    if failures[_MAX_SHOWN:]:
        reasons.append(f"and {len(failures) - _MAX_SHOWN} more")
    if remark:
        reasons.append(remark)
    extra = {"assumptions": [each.assumption.value for each in failures]}
    _LOGGER.info("Compiling %s again: %s", label, "; ".join(reasons), extra=extra)
