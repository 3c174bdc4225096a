"""What gnmt.py, alphafold.py and pangu.py share: Adam, a loss, and options for their sizes."""

import argparse

import numpy as np

import loopgrad as lg
from loopgrad import nn

DECAYS, EPSILON = (0.9, 0.99), 1e-8


def matrix(rng, *shape):
    """Weights whose last two axes are a layer's inputs and outputs."""
    return (rng.normal(size=shape) / np.sqrt(shape[-2])).astype(np.float32)


def zeros(*shape):
    return np.zeros(shape, np.float32)


def cross_entropy(logits, labels):
    chosen = labels[..., None] == np.arange(logits.shape[-1])
    return -np.sum(nn.log_softmax(logits) * chosen, axis=-1)


def adam(loss, memory=None, target="cpu"):
    """A compiled step: `(params, moments, count, rate, *batch)` to `(params, moments, loss)`."""
    gradient = lg.value_and_grad(loss, memory=memory)

    def step(params, moments, count, rate, *batch):
        value, slopes = gradient(params, *batch)
        first, second = DECAYS
        rate *= (1 - second**count) ** 0.5 / (1 - first**count)
        new_params, new_moments = {}, {}
        for name, slope in slopes.items():
            mean = first * moments[name][0] + (1 - first) * slope
            square = second * moments[name][1] + (1 - second) * slope**2
            new_params[name] = params[name] - rate * mean / (np.sqrt(square) + EPSILON)
            new_moments[name] = mean, square
        return new_params, new_moments, value

    return lg.jit(step, target=target)


def no_moments(params):
    return {name: (np.zeros_like(x), np.zeros_like(x)) for name, x in params.items()}


def fit(step, params, batches, rate):
    """The trained parameters, and the loss of each batch."""
    moments, losses = no_moments(params), []
    for count, batch in enumerate(batches, 1):
        params, moments, value = step(params, moments, count, rate, *batch)
        losses.append(float(value))
    return params, losses


def options(description, size, steps):
    """Parses the command line into a network's size, the number of steps and the target."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name, default in {**size._asdict(), "steps": steps, "target": "cpu"}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default, help=f"({default})")
    given = vars(parser.parse_args())
    steps, target = given.pop("steps"), given.pop("target")
    return size._replace(**given), steps, target


def report(losses):
    print(f"The loss went from {losses[0]:.3f} to {losses[-1]:.3f} in {len(losses)} steps.")
