"""Fit a small network to the beam equation u'''' = load, with both ends clamped.

The residual takes four derivatives by the position, and training differentiates that again.
"""

import numpy as np

import loopgrad as lg


def load(x):
    return -8 * np.pi**4 * np.cos(2 * np.pi * x)


def exact(x):
    return np.sin(np.pi * x) ** 2


def deflection(params, x):
    """The factor in front makes the value and the slope zero at both ends."""
    w, b, v = params
    return (4 * x * (1 - x)) ** 2 * (np.tanh(x[:, None] * w + b) @ v)


def loss(params, x):
    # Each deflection depends on one point only, so a direction of ones gives all the derivatives.
    fourth = lg.taylor(lambda x: deflection(params, x), x, 4)[4]
    return np.mean((fourth - load(x)) ** 2) / np.mean(load(x) ** 2)


@lg.jit
def train(params, x, steps):
    """Adam, compiled as one loop. The three vectors of parameters are the rows of one array."""
    mean, square = np.zeros_like(params), np.zeros_like(params)
    for step in range(1, steps + 1):
        gradient = lg.grad(loss)(params, x)
        mean = 0.9 * mean + 0.1 * gradient
        square = 0.999 * square + 0.001 * gradient**2
        rate = 0.02 * (1 - step / steps) * np.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        params = params - rate * mean / (np.sqrt(square) + 1e-12)
    return params


def fit(width=16, steps=5000):
    params = np.random.default_rng(0).normal(size=(3, width)) * np.array([[2.0], [1.0], [0.1]])
    return train(params, np.linspace(0, 1, 64), steps)


if __name__ == "__main__":
    x = np.linspace(0, 1, 101)
    error = np.abs(deflection(fit(), x) - exact(x)).max()
    print(f"the largest deflection is 1, and the fit is off by at most {error:.1e}")
