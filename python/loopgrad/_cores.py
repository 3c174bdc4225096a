"""How many threads compiled code runs on."""

from __future__ import annotations

import os
from pathlib import Path

from loopgrad.errors import Error

_MAX_THREADS = 1024


def usable_cores() -> int:
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return max(1, min(cores, int(quota) // int(period)))
    except (OSError, ValueError):
        return cores


def thread_count() -> int:
    """LOOPGRAD_NUM_THREADS, or else the number of cores that this process may use."""
    text = os.environ.get("LOOPGRAD_NUM_THREADS", "").strip()
    if not text:
        return min(usable_cores(), _MAX_THREADS)
    if not (text.isascii() and text.isdigit() and 1 <= int(text) <= _MAX_THREADS):
        raise Error(f"LOOPGRAD_NUM_THREADS must be from 1 to {_MAX_THREADS}, not '{text}'")
    return int(text)
