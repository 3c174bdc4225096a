"""Find a fast patch in a medium from waves that have crossed it, in a fixed amount of memory.

Storing every step of every shot would take 32 MiB. The gradient gets 2 MiB, and replays the rest.
"""

import numpy as np

import loopgrad as lg

SIZE, STEPS = 48, 300
SOURCES = np.array([[4, 24], [24, 4], [43, 24], [24, 43], [4, 4], [43, 43]])


def record(stiffness, source):
    """What a ring of receivers hears of one pulse. `stiffness` is (speed * dt / dx) ** 2."""
    now, before = np.zeros((SIZE, SIZE)), np.zeros((SIZE, SIZE))
    heard = np.zeros((STEPS, 4, SIZE))
    for t in range(STEPS):
        around = now[:-2, 1:-1] + now[2:, 1:-1] + now[1:-1, :-2] + now[1:-1, 2:]
        after = 1.99 * now - 0.99 * before
        after[1:-1, 1:-1] += stiffness[1:-1, 1:-1] * (around - 4 * now[1:-1, 1:-1])
        after[source[0], source[1]] += (t - 24) / 8 * np.exp(-(((t - 24) / 8) ** 2))
        now, before = after, now
        heard[t] = np.stack([now[2], now[-3], now[:, 2], now[:, -3]])
    return heard


def misfit(stiffness, observed):
    total = 0.0
    for shot in range(len(SOURCES)):
        total += np.sum((record(stiffness, SOURCES[shot]) - observed[shot]) ** 2)
    return total / np.sum(observed**2)


misfit_and_slope = lg.value_and_grad(misfit, memory="2MiB")


def invert(rounds=40):
    """Returns the final misfit and error in the medium, each relative to its initial value."""
    y, x = np.ogrid[:SIZE, :SIZE]
    truth = 0.2 + 0.04 * np.exp(-((y - 20) ** 2 + (x - 28) ** 2) / 50)
    observed = np.stack([record(truth, source) for source in SOURCES])
    guess = start = np.full((SIZE, SIZE), 0.2)
    first, slope = misfit_and_slope(guess, observed)
    rate = 0.005 / np.max(np.abs(slope))
    for _ in range(rounds):  # Gradient descent, with Barzilai and Borwein's step lengths.
        step = -rate * slope
        guess = guess + step
        (value, slope), earlier = misfit_and_slope(guess, observed), slope
        rate = np.sum(step * (slope - earlier)) / np.sum((slope - earlier) ** 2)
    return value / first, np.linalg.norm(guess - truth) / np.linalg.norm(start - truth)


if __name__ == "__main__":
    print("the misfit falls to {:.2%}, and the error in the medium to {:.0%}".format(*invert()))
