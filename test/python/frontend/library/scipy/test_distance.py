"""scipy.spatial.distance, against SciPy and differences."""

import numpy as np
import pytest
from scipy.spatial import distance, distance_matrix

from helpers.differences import check_reverse
from helpers.frontend_checks import refused
from helpers.numpy_cases import score
from helpers.oracle import check, normal

X, Y = normal(4, 3), normal(5, 3)
METRICS = "euclidean sqeuclidean cityblock chebyshev cosine correlation canberra braycurtis".split()


def test_every_metric():
    def program(x, y, w):
        return (
            [distance.cdist(x, y, name) for name in METRICS],
            distance.cdist(x > 0, y > 0, "hamming"),
            distance.cdist(x.astype(np.float32), y, "minkowski", p=3, w=w),
            distance.cdist(x, y, "seuclidean", V=w),
            distance.cdist(x, y, "mahalanobis", VI=y.T @ y),
            distance.cdist(x, y, lambda u, v: u[0] * v[1]),
            distance.euclidean(x[0], y[0]),
            distance_matrix(x, y, 1),
        )

    check(program, X, Y, abs(normal(3)))


@pytest.mark.slow
def test_derivatives_with_distances_of_zero():
    def loss(x):
        condensed = distance.pdist(x)
        kernel = np.exp(-(distance.cdist(x, x) ** 2))
        return score([kernel, distance.cdist(x, x), condensed, distance.squareform(condensed)])

    check_reverse(loss, X)


def test_an_unknown_metric_or_option_is_refused():
    def metric(x):
        return distance.cdist(x, x, "yule")  # here

    def option(x):
        return distance.cdist(x, x, "cosine", p=3)  # here

    refused(metric, X, match="yule")
    refused(option, X, match="`p` is not supported")
