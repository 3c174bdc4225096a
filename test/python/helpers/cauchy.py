"""High derivatives of a NumPy function, from its values on a circle in the complex plane."""

import math

import numpy as np

from loopgrad.support import trees


def by_cauchy(function, x, order, direction, radius=0.1):
    """The derivatives, and a bound on their rounding errors. No branch may change on the circle."""

    def moved(t):
        return function(trees.map_leaves(lambda p, d: p + t * d, x, direction))

    values = np.array([moved(t) for t in radius * np.exp(2j * np.pi * np.arange(64) / 64)])
    scales = [math.factorial(k) / radius**k for k in range(order + 1)]
    terms = np.fft.fft(values, axis=0).real / len(values)
    noise = 1e-14 * np.abs(values).max()
    return [(term * scale, noise * scale) for term, scale in zip(terms, scales, strict=False)]


def assert_derivatives(found, function, x, direction=1.0, radius=0.1):
    expected = by_cauchy(function, x, len(found) - 1, direction, radius)
    for order, (ours, (theirs, noise)) in enumerate(zip(found, expected, strict=True)):
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=noise, err_msg=f"order {order}")
