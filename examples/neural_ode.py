"""Learn a spiral with a neural ODE, through a solver that chooses its own steps.

The number of steps depends on the weights, and a step with too large an error is tried again.
"""

import numpy as np

import loopgrad as lg


def field(weights, y):
    return np.tanh(y @ weights["hidden"] + weights["bias"]) @ weights["out"]


def solve(weights, y, duration, tolerance=1e-4):
    """Bogacki and Shampine's third-order method, with its second-order estimate of the error."""
    t, dt, k1 = 0.0, 0.1, field(weights, y)
    while t < duration:
        dt = min(dt, duration - t)
        k2 = field(weights, y + dt / 2 * k1)
        k3 = field(weights, y + 3 / 4 * dt * k2)
        proposed = y + dt * (2 / 9 * k1 + k2 / 3 + 4 / 9 * k3)
        k4 = field(weights, proposed)
        # The gradient is that of the steps taken, and not of the choice of their lengths.
        error = lg.stop_gradient(dt * np.max(np.abs(-5 / 72 * k1 + k2 / 12 + k3 / 9 - k4 / 8)))
        if error <= tolerance:
            t, y, k1 = t + dt, proposed, k4
        dt *= min(4.0, max(0.2, 0.9 * (tolerance / (error + 1e-16)) ** (1 / 3)))
    return y


@lg.value_and_grad
def loss(weights, starts, ends, duration):
    return np.mean((solve(weights, starts, duration) - ends) ** 2)


def train(steps=300, duration=1.0):
    """Returns the loss before and after training."""
    rng = np.random.default_rng(0)
    starts = rng.uniform(-1, 1, (64, 2))
    turned = (starts @ [1, 1j]) * np.exp((-0.3 + 1.5j) * duration)
    ends = np.stack([turned.real, turned.imag], axis=1)
    shapes = {"hidden": (2, 16), "bias": (16,), "out": (16, 2)}
    weights = {name: 0.3 * rng.normal(size=shape) for name, shape in shapes.items()}
    momentum = dict.fromkeys(shapes, 0.0)
    losses = []
    for _ in range(steps):
        value, slopes = loss(weights, starts, ends, duration)
        losses.append(value)
        for name in weights:
            momentum[name] = 0.9 * momentum[name] + slopes[name]
            weights[name] -= 0.05 * momentum[name]
    return losses[0], losses[-1]


if __name__ == "__main__":
    print("the loss falls from {:.3f} to {:.6f}".format(*train()))
