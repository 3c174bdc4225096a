"""Reshaping, transposing, joining and splitting."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad.frontend import views
from loopgrad.frontend.values import PROPERTIES, asarray, implements, method


@implements(np.transpose)
@method("transpose")
def _transpose(a: Any) -> Any:
    a = asarray(a)
    return a.view(views.Permute(tuple(reversed(range(a.ndim)))))


PROPERTIES["T"] = _transpose
