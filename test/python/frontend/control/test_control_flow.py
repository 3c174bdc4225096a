import math

import numpy as np
import pytest

from helpers.oracle import check, check_gradient, normal


def counted(x):
    total = 0
    for i in range(len(x)):
        total += x[i] * i
    return total


def stepped(x):
    total = 0.0
    for i in range(6, -1, -2):
        for j in range(1, i, 3):
            total = total * 0.5 + x[i] * x[-j]
    return total


def iterators(x):
    total = 0.0
    for i, (a, b) in enumerate(zip(x, reversed(x[1:]), strict=False), 3):
        total += i * a * b
    for c in [1.0, 2, x[0]]:
        total *= c
    return total


def data_dependent_while(x):
    y, steps = x * x + 1, 0
    while np.sum(y) < 1000:
        y = y * 1.5 + np.sin(x)
        steps += 1
    return np.sum(y) / steps


def branches(x):
    total = 0.0
    for v in x:
        if v > 0.5:
            total += v * v
        elif (v < -0.5 and total > 0) or v < -1:
            total *= v
        else:
            total -= v if v > 0 else math.exp(v)
    return total


def breaks(x):
    total = 0.0
    for i in range(len(x)):
        if i % 3 == 1:
            continue
        for j in range(i):
            if x[j] > x[i]:
                break
            total += x[j] * x[i]
        else:
            total += x[i] ** 2
        if total > 3:
            break
    return total * (i + 1)


def early_return(x):
    y = x[0]
    for i in range(100):
        while True:
            y = y * y * 0.3 + 0.9 + x[i % 7] ** 2
            if y > 50:
                return y / (i + 1)
            if y > 1:
                break
    return y


def helpers(x):
    scale = x[0]

    def step(y, gain=2.0):
        nonlocal scale
        scale = scale * 0.9
        return (lambda z: z * gain + scale)(y)

    y = x[1]
    for _ in range(5):
        y = step(y, gain=0.5)
    return y + scale


def containers(x):
    state = {"position": x * 1.0, "pair": (0.0, [x[0], 1.0])}
    for i in range(4):
        t, (a, b) = state["pair"]
        state["position"] = state["position"] * a + t
        state["pair"] = (t + i, [b, a * 0.5])
    return np.sum(state["position"])


def appended(x):
    states = [x]
    for _ in range(20):
        states.append(np.tanh(states[-1]) + 0.1)
    return np.sum(np.array(states) ** 2)


def appended_conditionally(x):
    found, y, tries = [], x[0], 0
    while len(found) < 20:
        tries += 1
        y = np.sin(y + len(found) % 3) * 0.8 + x[1]
        if y > x[1] - 0.5 or tries % 2:
            found.append((y, y * 2))
    return np.sum(np.array(found))


def comprehensions(x):
    squares = [v * v for v in x if v > 0]
    table = {k: x[k] * k for k in range(3)}
    many = [x[i % 7] * i for i in range(40)]
    return sum(squares) + table[2] + sum(v for v in many) + max(many) + min(x)


def scalar_becomes_array(x):
    total = 0
    for i in range(3):
        total = total + x * i
    return np.sum(total**2)


def none_at_first(x):
    previous, total = None, 0.0
    for v in x:
        if previous is not None:
            total += previous * v
        previous = v
    return total


def list_of_layers(x):
    layers = [np.array([[1.0, 2.0]] * 7).T, np.array([[0.5, 0.1]] * 3)]
    for i in range(len(layers)):
        x = np.tanh(layers[i] @ x * 0.1)
    return np.sum(x)


def element_writes(x):
    for _ in range(3):
        for i in range(1, len(x) - 1):
            if x[i] < 5:
                x[i] = 0.5 * (x[i - 1] * x[i + 1]) + x[i]
    return np.sum(x * x)


def swapped_buffers(x):
    a, b = x, np.zeros_like(x)
    for _ in range(5):
        b[1:-1] = a[:-2] * a[2:] + 0.3
        a, b = b, a
    return np.sum(a) + np.sum(x)


def ragged_slices(x):
    total = 0.0
    for i in range(1, 7):
        total += np.sum(np.sin(x[:i] * x[7 - i :])) + x[:i] @ x[:i]
    return total


PROGRAMS = [
    counted,
    stepped,
    iterators,
    data_dependent_while,
    branches,
    breaks,
    early_return,
    helpers,
    containers,
    appended,
    appended_conditionally,
    comprehensions,
    scalar_becomes_array,
    none_at_first,
    list_of_layers,
    element_writes,
    swapped_buffers,
    ragged_slices,
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_value(program):
    for seed in range(4):
        check(program, normal(7, seed=seed), strict=False)


@pytest.mark.parametrize("program", PROGRAMS)
def test_gradient(program):
    for seed in range(2):
        check_gradient(program, normal(7, seed=seed))
