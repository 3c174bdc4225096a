"""How many threads compiled code runs on."""

from __future__ import annotations

import os

from loopgrad.errors import Error
from loopgrad.support import cgroups

VARIABLES = ("LOOPGRAD_NUM_THREADS", "OMP_NUM_THREADS")
"""The environment variables that `thread_count` reads."""

_MAX_THREADS = 1024


def _openmp_limit() -> int:
    """OMP_NUM_THREADS, for the outermost level. Like OpenMP, this ignores an invalid value."""
    text = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (int(text) if text.isascii() and text.isdigit() else 0) or _MAX_THREADS


def usable_cores() -> int:
    """The cores in the affinity mask, limited by the control groups and OMP_NUM_THREADS."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return max(1, int(min([cores, _openmp_limit(), *cgroups.cpu_quotas()])))


def thread_count() -> int:
    """LOOPGRAD_NUM_THREADS, or else the number of cores that this process may use."""
    text = os.environ.get("LOOPGRAD_NUM_THREADS", "").strip()
    if not text:
        return min(usable_cores(), _MAX_THREADS)
    if not (text.isascii() and text.isdigit() and 1 <= int(text) <= _MAX_THREADS):
        raise Error(f"LOOPGRAD_NUM_THREADS must be from 1 to {_MAX_THREADS}, not '{text}'")
    return int(text)
