"""Matrices that are built from vectors or from blocks."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from loopgrad.frontend.library.arguments import one_of
from loopgrad.frontend.library.linalg.adapting import adapts
from loopgrad.frontend.library.linalg.matrices import (
    conjugate,
    filled,
)
from loopgrad.frontend.library.numpy.creation import arange
from loopgrad.frontend.tracer.values import asarray


def _vector(x: Any) -> Any:
    x = np.atleast_1d(asarray(x))
    one_of("the number of axes", x.ndim, 1)
    return x


@adapts(linalg.toeplitz)
def _toeplitz(c: Any, r: Any = None) -> Any:
    column = _vector(c)
    row = conjugate(column) if r is None else _vector(r)
    places = arange(column.shape[0])[::-1, None] + arange(row.shape[0])
    return np.concatenate([column[::-1], row[1:]])[places]


@adapts(linalg.hankel)
def _hankel(c: Any, r: Any = None) -> Any:
    column = _vector(c)
    row = np.zeros_like(column) if r is None else _vector(r)
    return np.concatenate([column, row[1:]])[
        arange(column.shape[0])[:, None] + arange(row.shape[0])
    ]


@adapts(linalg.circulant)
def _circulant(c: Any) -> Any:
    places = arange((column := _vector(c)).shape[0])
    return column[places[:, None] - places]


@adapts(linalg.block_diag)
def _block_diag(*arrs: Any) -> Any:
    blocks = [np.atleast_2d(asarray(x)) for x in arrs]
    for x in blocks:
        one_of("the number of axes", x.ndim, 2)
    shape = tuple(sum(x.shape[axis] for x in blocks) for axis in (0, 1))
    found, row, column = filled(shape, 0, np.result_type(*(x.dtype for x in blocks))), 0, 0
    for x in blocks:
        found[row : row + x.shape[0], column : column + x.shape[1]] = x
        row, column = row + x.shape[0], column + x.shape[1]
    return found
