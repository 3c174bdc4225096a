"""Time loops as people write them. Each takes a state, a coefficient and a number of steps."""

import importlib.util
import math

import numpy as np


def laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def periodic_laplacian(u):
    return np.roll(u, 1, -1) + np.roll(u, -1, -1) + np.roll(u, 1, -2) + np.roll(u, -1, -2) - 4 * u


def wave(u, c, steps):
    before = u
    for _ in range(steps):
        after = np.zeros_like(u)
        after[1:-1, 1:-1] = (2 * u - before)[1:-1, 1:-1] + c[1:-1, 1:-1] * laplacian(u)
        before, u = u, after
    return u


def heat_with_walls(u, c, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] += c[1:-1, 1:-1] * laplacian(u)
        u[0], u[-1], u[:, 0] = u[1], 0, u[:, 1]
    return u


def padded(u, c, steps):
    for _ in range(steps):
        u = u + c * laplacian(np.pad(u, 1, "edge"))
        u = u - 0.01 * laplacian(np.pad(u, 2, "reflect"))[1:-1, 1:-1]
    return u


def stacked_fields(u, c, steps):
    q = np.stack([u, c])
    for _ in range(steps):
        reaction = q[0] * q[1] * q[1]
        q = q + 0.1 * periodic_laplacian(q) + 0.1 * np.stack([-reaction, reaction - q[1]])
    return q


def staggered(u, c, steps):
    e, hx, hy = u.copy(), np.zeros_like(u[:, 1:]), np.zeros_like(u[1:])
    for t in range(steps):
        hx -= 0.5 * (e[:, 1:] - e[:, :-1])
        hy += 0.5 * (e[1:] - e[:-1])
        curl = (hy[1:, 1:-1] - hy[:-1, 1:-1]) - (hx[1:-1, 1:] - hx[1:-1, :-1])
        e[1:-1, 1:-1] += c[1:-1, 1:-1] * curl
        e[len(u) // 4, 9] = 1 / (1 + t)
    return e


def survey(u, c, steps):
    """Three buffers in turn, two sources, and receivers down a well."""
    depths, sources = np.arange(1, len(u) - 1, 2), np.array([len(u) // 5, len(u) * 2 // 3])
    before, u, after = np.zeros_like(u), u.copy(), np.zeros_like(u)
    traces = np.zeros((16, len(depths)))
    for t in range(steps):
        after[1:-1, 1:-1] = (2 * u - before)[1:-1, 1:-1] + c[1:-1, 1:-1] * laplacian(u)
        after[sources, np.array([4, 15])] += 1 / (1 + t)
        traces[t] = after[depths, depths % 7 + 1]
        before, u, after = u, after, before
    return traces


def element_loops(u, c, steps):
    u, v = u.copy(), u.copy()
    for _ in range(steps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                v[i, j] = u[i, j] + c[i, j] * (u[i - 1, j] + u[i + 1, j] - 2 * u[i, j + 1])
        u, v = v, u
    return u


def until_converged(u, c, steps):
    change, count = 1.0, 0
    while count < steps and change > 1e-30:
        new = u.copy()
        new[1:-1, 1:-1] += c[1:-1, 1:-1] * laplacian(u)
        change, u, count = np.max(np.abs(new - u)), new, count + 1
    return u


def string(u, c, steps):
    u, c = u.ravel().copy(), c.ravel()
    for _ in range(steps):
        u[1:-1] += c[1:-1] * (u[2:] - 2 * u[1:-1] + u[:-2])
        u[0] = u[-2]
    return u


def wave_in_a_box(u, c, steps):
    before = u
    for t in range(steps):
        after, middle = np.zeros_like(u), u[1:-1, 1:-1, 1:-1]
        around = laplacian(u[..., 1:-1]) + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2] - 2 * middle
        after[1:-1, 1:-1, 1:-1] = (2 * u - before)[1:-1, 1:-1, 1:-1] + c[1:-1, 1:-1, 1:-1] * around
        after[30, 7, 5] += 1 / (1 + t)
        before, u = u, after
    return u


def summed_loss(u, c, steps):
    loss = 0.0
    for t in range(steps):
        u = u + c * periodic_laplacian(u)
        loss += math.exp(-t) * np.sum(u * u) + u[7, 3] ** 2
    return loss


PROGRAMS = [
    wave,
    heat_with_walls,
    padded,
    stacked_fields,
    staggered,
    survey,
    element_loops,
    until_converged,
    string,
]
"""Those whose results have the same bits as under NumPy."""

# `x`, `y` and `z` are the fields in some order, `k` is a small shift, and `i` and `j` are any rows.
# `e` and `inner` have the subscript of a third axis, if there is one.
_STATEMENTS = """
{x} = 0.5 * {x} + 0.25 * np.roll({y}, {k}, 0) - 0.125 * np.roll({z}, -1, 1)
{x} = 0.5 * ({y} - np.roll({x}, -{i}, 0))
{x}[{k}:-{k}] = 0.5 * ({x}[2 * {k}:] - {y}[:-2 * {k}])
{x}[{k}:] += 0.25 * {x}[:-{k}]
{x}[:-{k}, 1:] -= 0.25 * {y}[{k}:, :-1]
{x}[1:-1:2] = 0.5 * ({x}[:-2:2] + {y}[2::2])
{x} = 0.5 * np.pad({y}, {k}, "symmetric")[:-2 * {k}, 2 * {k}:{inner}] + 0.25 * {x}
{x} = 0.5 * ({x} + {y}[::-1])
{x} = 0.5 * {x} + 0.001 * np.arange({x}.shape[-2])[:, None]
{x} = 0.5 * {x} + 0.25 * {y}[{i}]
{x} = 0.5 * {x} + 0.25 * np.max({y}, axis=1, keepdims=True)
{x} = {x} / (1 + np.max(np.abs({y})))
{x} = {x} * (1 / (1 + t * np.arange({x}.shape[-1])))
{x}[:20] = 0.5 * {y}[-20:]
{x}[{i}] = {y}[{j}]
{x}[:, 0] = {y}[:, -1]
{x}[{i}, 2{e}] += 0.5 * {y}[{j}, 3{e}]
{x}[:, {k}:] = 0.5 * ({x}[:, :-{k}] + {y}[:, {k}:])
{x}[:, :-{k}] += 0.25 * {y}[:, {k}:]
{x}[..., 0] = {y}[..., 1]
{x}[(7 * t + {i}) % len({x}), 1] = t
{x}[{i}:{i} + 3, 2:5] += 1.0
{x}[np.array([{i}, {j}]), np.array([0, 1])] -= 0.5
{x}, {y} = {y}, {x}
if t % 3 == 1: {x}, {y} = {y} * 0.5, {x}
if {y}[{i}, 0{e}] > 0.3: {x} = {x} * 0.75
for _ in range(3): {x}[1:] = 0.5 * ({x}[:-1] + {y}[1:])
for row in range({k}, 40, 9): {x}[row, 4] += 0.5 * {y}[row + 1, 4]
seen[t % 4] += {x}[{i}]
most = max(most, {x}[{i}, 1{e}])
most = 0.5 * most + np.max({x})
""".strip().splitlines()


def random_loop(rng, path, rank):
    """A function of three arrays, with at least 48 rows and 6 columns, and a number of steps."""
    lines = ["a = 0.5 * a + 0.25 * np.roll(b, 1, -1)"]
    for statement in rng.choice(_STATEMENTS, rng.integers(2, 7)):
        names = dict(zip("xyz", rng.permutation(list("abc")), strict=True))
        numbers = {"k": rng.integers(1, 4), "i": rng.integers(44), "j": rng.integers(44)}
        third = {"e": ", 1" * (rank - 2), "inner": f", {2 * numbers['k']}:" * (rank - 2)}
        lines.append(statement.format(**names, **numbers, **third))
    head = "import numpy as np\ndef loop(a, b, c, steps):\n"
    start = "    a, b, c, seen, most = a + 0, b + 0, c + 0, 0 * a[:4], np.max(a)\n"
    body = "    for t in range(steps):\n" + "".join(f"        {line}\n" for line in lines)
    path.write_text(f"{head}{start}{body}    return a, b, c, seen, most\n")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.loop
