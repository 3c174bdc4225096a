"""Train a deep equilibrium layer to tell two spirals apart.

The layer's output is the state that one cell, applied over and over, leaves unchanged. Its gradient
takes the memory of a single cell, however many applications that needs.
"""

import numpy as np

import loopgrad as lg


def cell(z, w, injected):
    return np.tanh(z @ w + injected)


def logits(params, points):
    injected = points @ params["input"] + params["bias"]
    z = lg.fixed_point(cell, np.zeros_like(injected), params["w"], injected, tol=1e-4)
    return z @ params["output"]


@lg.grad
def gradient(params, points, signs):
    return np.mean(np.logaddexp(0, -signs * logits(params, points)))


def contracting(w, limit=0.9):
    """With no singular value above 1, the cell has one fixed point, and iteration finds it."""
    left, values, right = np.linalg.svd(w)
    return (left * np.minimum(values, limit)) @ right


def spirals(rng, count):
    signs, radius = rng.choice([-1.0, 1.0], count), rng.uniform(0.2, 2, count)
    arm = radius * np.array([np.cos(3 * radius), np.sin(3 * radius)])
    return (signs * arm).T + 0.05 * rng.normal(size=(count, 2)), signs


def train(width=24, steps=400, rate=0.5):
    """Returns the accuracy on points that training has not seen."""
    rng = np.random.default_rng(0)
    params = {
        "input": rng.normal(size=(2, width)),
        "bias": rng.normal(size=width),
        "w": 0.05 * rng.normal(size=(width, width)),
        "output": np.zeros(width),
    }
    velocity = dict.fromkeys(params, 0.0)
    for _ in range(steps):
        for name, slope in gradient(params, *spirals(rng, 64)).items():
            velocity[name] = 0.9 * velocity[name] - rate * slope
            params[name] += velocity[name]
        params["w"] = contracting(params["w"])
    points, signs = spirals(rng, 1000)
    return np.mean(np.sign(logits(params, points)) == signs)  # Uncompiled, it is plain NumPy.


if __name__ == "__main__":
    print(f"{train():.1%} of new points are put on the right spiral")
