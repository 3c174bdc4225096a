"""The thresholds that decide a suite's exit status.

A suite's standard output becomes its block of docs/benchmarks.md, which holds only measurements.
So a threshold that is not met is reported on standard error.
"""

from __future__ import annotations

import sys


def at_least(name: str, value: float, threshold: float) -> bool:
    return _report(
        value >= threshold, f"{name} is {value:.4g}, and must be at least {threshold:.4g}"
    )


def at_most(name: str, value: float, threshold: float) -> bool:
    return _report(
        value <= threshold, f"{name} is {value:.4g}, and must be at most {threshold:.4g}"
    )


def below(name: str, value: float, threshold: float) -> bool:
    return _report(value < threshold, f"{name} is {value:.4g}, and must be below {threshold:.4g}")


def above(name: str, value: float, threshold: float) -> bool:
    return _report(value > threshold, f"{name} is {value:.4g}, and must be above {threshold:.4g}")


def _report(condition: bool, failure: str) -> bool:
    if not condition:
        print(f"FAILED: {failure}", file=sys.stderr, flush=True)
    return bool(condition)
