"""The Laplacian of scipy.sparse.csgraph."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import csgraph

from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.library.scipy.sparse import dense, drafts, entries, formats, patterns
from loopgrad.frontend.library.scipy.sparse.matrix import Sparse
from loopgrad.frontend.tracer.values import asarray


def _scales(degrees: Any) -> tuple[Any, Any]:
    """What a normed Laplacian divides each row and column by, and its diagonal."""
    is_joined = degrees != 0
    return np.sqrt(np.where(is_joined, degrees, 1)), is_joined.astype(degrees.dtype)


def _of_dense(weights: Any, axis: int, normed: bool) -> tuple[Any, Any]:
    found = weights.copy()
    np.fill_diagonal(found, 0)
    degrees = diagonal = found.sum(axis, dtype=found.dtype)
    if normed:
        degrees, diagonal = _scales(degrees)
        found = found / degrees / degrees[:, None]
    found = -found
    np.fill_diagonal(found, diagonal)
    return found, degrees


def _of_sparse(graph: Sparse, axis: int, normed: bool) -> tuple[Sparse, Any]:
    a = formats.as_format(graph, "coo", copy=True)
    model, (rows, columns) = a.model(), a.places
    edges = np.flatnonzero(rows != columns)
    rows, columns, values = (entries.take(x, edges) for x in (rows, columns, a.values))
    degrees = diagonal = entries.sum_by((columns, rows)[axis], values, a.shape[0])
    if normed:
        degrees, diagonal = _scales(degrees)
        values = values / entries.take(degrees, rows) / entries.take(degrees, columns)
    nodes = np.arange(a.shape[0])
    rows, columns = (np.concatenate([x, nodes]) for x in (rows, columns))
    stored = entries.joined_masks([values, diagonal], [entries.stored_at(a, edges), None])
    model = type(model)(patterns.ones_at(rows, columns, a.shape)) if a.is_known else model
    values = asarray(np.concatenate([-values, diagonal]))
    if a.is_known:
        made = Sparse(patterns.split(model)[0], values, stored=stored)
    else:
        made = entries.unplanned(model, rows, columns, values, is_summed=True, stored=stored)
    return formats.as_format(made, "dia") if graph.format == "dia" and not normed else made, degrees


@provides(csgraph.laplacian, fold=False, c_order=True)
def _laplacian(
    csgraph: Any, normed: bool = False, return_diag: bool = False, use_out_degree: bool = False
) -> Any:
    graph = drafts.finished(csgraph)
    graph = graph if isinstance(graph, Sparse) else asarray(dense.plain(graph))
    if graph.ndim != 2:
        raise ValueError("the graph must be a square matrix")
    entries.require_same_size(graph.shape[0], graph.shape[1], "the graph must be a square matrix")
    if normed and graph.dtype.kind in "iu":
        graph = graph.astype(np.float64)
    compute = _of_sparse if isinstance(graph, Sparse) else _of_dense
    found = compute(graph, int(use_out_degree), bool(normed))
    return found if return_diag else found[0]
