"""Fit a Gaussian process to noisy samples, by maximizing its marginal likelihood.

The gradient passes through a Cholesky factorization and a triangular solve, which call LAPACK. It
stores a few matrices, and none of the factorization's steps. This example needs SciPy.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.optimize import minimize

import loopgrad as lg


def kernel(logs, first, second):
    """A squared exponential. `logs` has the logarithms of its height, its width and the noise."""
    offsets = (first[:, None] - second) * np.exp(-logs[1])
    return np.exp(2 * logs[0] - offsets**2 / 2)


def covariance(logs, times):
    return kernel(logs, times, times) + np.exp(2 * logs[2]) * np.eye(len(times))


def surprise(logs, times, readings):
    """The negative logarithm of the marginal likelihood."""
    factor = np.linalg.cholesky(covariance(logs, times))
    whitened = solve_triangular(factor, readings, lower=True)
    volume = np.sum(np.log(np.diag(factor))) + len(times) * np.log(2 * np.pi) / 2
    return whitened @ whitened / 2 + volume


@lg.jit
def predict(logs, times, readings, wanted):
    """The mean and the standard deviation of the process at other times."""
    factor, across = cho_factor(covariance(logs, times)), kernel(logs, times, wanted)
    explained = np.sum(across * cho_solve(factor, across), axis=0)
    return cho_solve(factor, readings) @ across, np.sqrt(np.exp(2 * logs[0]) - explained)


def signal(times):
    return np.sin(times) + 0.4 * np.cos(2.3 * times)


def samples(count, noise=0.2):
    rng = np.random.default_rng(0)
    times = rng.uniform(0, 12, count)
    return times, signal(times) + noise * rng.normal(size=count)


def fit(times, readings):
    objective = lg.value_and_grad(surprise)
    return minimize(objective, np.zeros(3), (times, readings), jac=True, bounds=[(-4, 3)] * 3).x


if __name__ == "__main__":
    data = samples(400)
    best = fit(*data)
    print("height {:.2f}, width {:.2f}, noise {:.3f}".format(*np.exp(best)))
    grid = np.linspace(1, 13, 5)
    for time, mean, spread in zip(grid, *predict(best, *data, grid), strict=True):
        print(f"at {time:4.1f}: {mean:5.2f} ± {spread:.2f}, and truly {signal(time):5.2f}")
