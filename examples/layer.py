"""Tune the gradient of a layer. Later calls, in this process or another, use what it finds."""

import numpy as np

import loopgrad as lg


def loss(x, w):
    return np.mean(np.tanh(x @ w) ** 2)


def tune(**limits):
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal(shape, np.float32) for shape in ((200, 300), (300, 100)))
    return lg.tune(lg.grad(loss, 1), x, w, **limits)


if __name__ == "__main__":
    tune(seconds=10)
