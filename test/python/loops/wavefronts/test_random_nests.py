"""Random nests, of which most are wavefronts and some only nearly."""

import random

import numpy as np
import pytest

import loopgrad as lg
from helpers.frontend_checks import cell
from helpers.oracle import assert_same, normal

LAYOUTS = {
    "table": ("a[{i}, {j}]", "start.copy()"),
    "transposed": ("a[{j}, {i}]", "start.T.copy()"),
    "planes": ("a[{i}, {j}, {p}]", "np.stack([start, -start], -1)"),
    "ring": ("a[({i}) % 2, {j}]", "start[:2].copy()"),
    "three": ("a[({i}) % 3, {j}]", "start[:3].copy()"),
    "row": ("a[{j}]", "start[0].copy()"),
    "swapped": ("{name}[{j}]", "start[0].copy()"),
}
ROWS = ["range(2, n - 2)", "range(n - 3, 1, -1)", "range(3, k)"]
COLUMNS = [
    *["range(2, m - 2)"] * 3,
    "range(m - 3, 1, -1)",
    "range(4, min(k, m - 2))",
    "range(max(2, i - 3), min(m - 2, i + 2))",
    "range(i, m - 2)",
    "range(min(i + 1, m - 3), 1, -1)",
]


def source(seed):
    rng = random.Random(seed)
    element, made = LAYOUTS[layout := rng.choice(list(LAYOUTS))]
    rows, columns = rng.choice(ROWS), rng.choice(COLUMNS)

    def at(i="i", j="j"):
        return element.format(i=i, j=j, p=rng.randrange(2), name="a" if i == "i" else "b")

    def read():
        down, right = (rng.choice([-2, -1, -1, 0, 0, 1, 1, 2]) for _ in range(2))
        near = at(f"i + {down}" if down else "i", f"j + {right}")
        inputs = [
            f"f[i + {down}, j + {right}]",
            "f[i, 0]",
            "f[1, j - 1]",
            "f[n - 1 - i, j]",
            "last",
        ]
        odd = [
            at("i", "3"),
            at("i", "max(j - 1, 2)"),
            "f[(i * j) % n, j]",
            "(f[i] * start[0]).sum()",
        ]
        return rng.choice([near] * 24 + inputs * 2 + odd)

    def value():
        x, y = read(), at("i", "j + 1" if columns.endswith("-1)") else "j - 1")
        z = at("i + 1" if rows.endswith("-1)") else "i - 1", "j")
        forms = ["np.sin({} * {} + {})", "0.3 * ({} + {} - {})", "0.9 * max({}, {} - 0.1, -{})"]
        return rng.choice(forms).format(x, y, z) + f" + 0.2 * np.tanh({read()})"

    def some(lines, chance=0.3):
        return [line for line in lines if rng.random() < chance]

    column = rng.choice(["0", "1", "2", "m - 2", "m - 1", "5"])
    before = [f"last = {rng.choice(['0.5', 'f[i, 1]', at('i - 1', '1')])}"]
    before += some([f"{at('i', column)} = 0.5 * {at('i - 1', column)} + f[i, 2]"], 0.4)
    body = some(["if (i + j) % 5 == 0: continue", "if f[i, j] > 1: continue"], 0.15)
    body += [f"new = {value()}", *some([f"if f[i, j] > 0: new = np.sqrt(f[i, j]) * {read()} / 4"])]
    body += [*some([f"last = {at()}"]), f"{at()} = new"]
    body += some([f"if new > 0: {at()} -= 0.5 * {read()}", "c[i, j] = new + c[i, j - 1] / 2"])
    body += some(
        ["total += new * f[i, j]", "if new > best: best, where = new, (i if i % 2 else j)"]
    )
    after = some([f"{at('i', 'm - 2')} = {at('i', 'm - 3')}"], 0.2)
    after += [rng.choice(["a, b = b, a", "b = a.copy()", "b[:] = 0.9 * a"])] * (layout == "swapped")
    result = rng.choice(["np.sum(np.sin(a))", f"{at('n - 3', 'm - 3')} + {at('n - 3', '1')}"])
    return "\n".join(
        [
            "def nest(start, f, k):",
            f"    (n, m), a, b, c = f.shape, {made}, start[1].copy(), start * 2",
            "    total, best, where = 0.0, -1.0, 0",
            f"    for i in {rows}:",
            *(f"        {line}" for line in [*before, f"for j in {columns}:"]),
            *(f"            {line}" for line in body),
            *(f"        {line}" for line in after),
            f"    return {result} + np.sum(b * b) + np.sum(c * f) + total + best + where",
        ]
    )


def check(seed):
    nest = cell(source(seed), {"np": np})["nest"]
    n, m = 13 + seed % 9, 11 + seed % 7
    start, f, ds, df = (normal(n, m, seed=4 * seed + k) for k in range(4))
    compiled = lg.value_and_grad(nest, (0, 1)) if seed % 3 == 0 else lg.jit(nest)
    for k in (n - 2, 11, 4, 0):
        found = compiled(start, f, k)
        if seed % 3 == 0:
            found, slopes = found
            above, below = (nest(start + h * ds, f + h * df, k) for h in (1e-7, -1e-7))
            slope = np.sum(slopes[0] * ds) + np.sum(slopes[1] * df)
            assert slope == pytest.approx((above - below) / 2e-7, rel=1e-4, abs=1e-4)
        assert_same(found, nest(start, f, k), rtol=1e-9)


@pytest.mark.slow
def test_random_nests(forced, sample_size):
    count = sample_size(8, 600)
    for seed in range(count):
        print(source(seed))
        check(seed)
    assert len(forced) > count / 3
