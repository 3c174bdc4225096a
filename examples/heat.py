"""Find how fast heat spreads through a plate from one snapshot of its temperature.

The solver updates slices in place, as NumPy code usually does.
"""

import numpy as np

import loopgrad as lg


def simulate(rate, start, steps):
    u = start.copy()
    for _ in range(steps):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u[1:-1, 1:-1] += rate * (around - 4 * u[1:-1, 1:-1])
    return u


@lg.value_and_grad
def misfit(rate, start, steps, observed):
    return np.sum((simulate(rate, start, steps) - observed) ** 2)


def fit(true_rate, steps=200):
    start = np.zeros((48, 48))
    start[16:24, 20:36] = 1.0
    observed = simulate(true_rate, start, steps)
    rate = 0.02
    for _ in range(20):
        value, slope = misfit(rate, start, steps, observed)
        if value < 1e-20:
            break
        rate -= 2 * value / slope  # Exact for a parabola that touches zero.
    return rate


if __name__ == "__main__":
    print(f"the rate is 0.17, and the fit gives {fit(0.17):.8f}")
