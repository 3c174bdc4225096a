"""Numba's names that have a meaning in plain Python."""

from __future__ import annotations

import numba

from loopgrad.frontend.tracer.dispatch import FUNCTIONS

FUNCTIONS[numba.prange] = FUNCTIONS[range]
