"""`time.time` and the like. A reading only feeds output, since a replay could not repeat it."""

from __future__ import annotations

import functools
import time
from typing import Any

from loopgrad.dtypes import F64
from loopgrad.frontend.foreign import strings
from loopgrad.frontend.foreign.expressions import by_name
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import python_scalar
from loopgrad.ir.diff import foreign
from loopgrad.runtime.foreign import reports


def _read(name: str) -> Any:
    b, target = current().b, by_name(reports.clock).name
    (seconds,) = foreign.call(b, target, [], [], [F64], config=[name], effect="state")
    return strings.reading(float, python_scalar(seconds))


for _name in ("time", "perf_counter", "monotonic", "process_time"):
    FUNCTIONS[getattr(time, _name)] = functools.partial(_read, _name)
