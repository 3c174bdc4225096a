"""Nests of element loops whose iterations are independent, or only just not.

A nest changes the vectors `u` and `v`, which may overlap, and the matrix `b`. Its branches and
exits read only `c` and `k`, which are not differentiated, so its results are smooth in the rest.
"""

import re

from hypothesis import strategies

NESTS = 5
"""In one file."""

# Each table has the usual choices, and then the near misses.
_OUTER = (
    ["for i in range(n):"] * 5
    + ["for i in range(1, n):", "for i in range(1, n - 1):", "for i in range(n - 1, -1, -1):"],
    [
        *("for i in range(0, n, 2):", "for i in range(n - 1, 0, -3):", "for i in range(lo, n):"),
        *("for i, _ in enumerate(x[:-1]):", "for i in reversed(range(n)):", "while i < n:"),
        *("for i in range(n + 1):", "for i in range(-2, n):", "for i in range(n // 2):"),
    ],
)
_INNER = (
    ["for j in range(m):"] * 4 + ["for j in range(1, m):", "for j in range(1, m - 1):"],
    [
        *("for j in range(min(i, m)):", "for j in range(i % 7 + 1, m):", "while j < m:"),
        *("for j in range(i + 1, m):", "for j in range(1 + i % 2, m - 1, 2):"),
        *("for j in range(m - 1, 0, -1):", "for j in range(k[i] % (m + 1)):"),
        *("for j in range(p[i], p[i + 1]):", "for j in range(m + 1):", "for j in range(3):"),
    ],
)
_ROWS = (
    ["i"],
    [
        *("i - 1", "i - 1", "i + 1", "i + 1", "i - 2", "n - 1 - i", "-i", "i // 2", "0", "-1"),
        *("(i + 1) % n", "k[i]", "k[i]", "k[i] - n", "i + lo", "2 * i", "j", "j", "(i + j) % n"),
    ],
)
_COLUMNS = ["j"], ["j - 1", "j - 1", "j + 1", "m - 1 - j", "0", "-1", "j // 2", "k[j] % m", "i % m"]
_FLAT = (
    ["i * m + j", "j * n + i", "q"],
    ["i * m + j - 1", "i * (m - 1) + j", "i + j", "i * lo + j", "q - 1", "q // 2", "i * M + j"],
)
_TESTS = (
    ["c[i, j] > 0", "c[i, j] < 0.9", "c[i, 0] > -0.5", "k[i] % 3 == 1"],
    ["(i + j) % 2 == 0", "j != i", "i > 0 and c[i - 1, j] > 0", "j < i", "lo > 0", "i == n - 1"],
)
_FUNCTIONS = "np.sin({})", "np.tanh({})", "np.exp(-{0} * {0})", "{}", "{}", "helper({})"
_VIEWS = (
    ["u, v = x[:-1].copy(), x[1:] * 2"],
    [
        "u = v = x[1:].copy()",
        "u = x[1:].copy(); v = u[::-1]",
        "z = x.copy(); u, v = z[1:], z[:-1]",
        "z = x.copy(); u, v = z[:-1], z[1:]",
        "u, v = x[1:].copy(), b[:, 0]",
        "z = np.concatenate((x, x)); u, v = z[:-2:2], z[1:-2:2]",
    ],
)
_STARTS = {
    "w": "np.zeros(N * M, real)",
    "f": "np.zeros((N, 3), real)",
    "h": "np.zeros(8, int)",
    "s": "0.0",
    "t": "real(0.5)",
    "product": "real(1)",
    "best": "real(0.25)",
    "where": "-1",
    "top": "-np.inf",
    "last": "real(2)",
    "seen": "False",
    "count": "0",
    "q": "0",
    "items": "[real(1)]",
    "work": "np.zeros(M, real)",
}


class _Nest:
    def __init__(self, rng):
        self._rng, self._has_j = rng, False
        self._misses = rng.choice([0.05, 0.15, 0.4])
        self._arrays = rng.sample(["u", "v", "b", "b", "w"], 2)

    def _pick(self, table, misses=None):
        is_miss = self._rng.random() < (self._misses if misses is None else misses)
        text = self._rng.choice(table[is_miss])
        return text if self._has_j else re.sub(r"\bj\b", "1", text)

    def _element(self, name, misses=None):
        row, column = self._pick(_ROWS, misses), self._pick(_COLUMNS, misses)
        if name == "w":
            return f"w[{self._pick(_FLAT)}]"
        if name not in "ab":
            return f"{name}[{row}]"
        is_transposed = self._rng.random() < self._misses / 4
        return f"{name}[{column}, {row}]" if is_transposed else f"{name}[{row}, {column}]"

    def _input(self):
        return self._element(self._rng.choice("xa"), 0.2)

    def _term(self):
        """A smooth function of the data, which depends only weakly on what the nest writes."""
        rng = self._rng
        term = rng.choice(_FUNCTIONS).format(self._input())
        if rng.random() < 0.5:
            term += f" * {rng.choice(_FUNCTIONS).format(self._input())}"
        if rng.random() < 0.35:
            term += f" + 0.25 * np.sin({self._element(rng.choice(self._arrays))})"
        elif rng.random() < self._misses / 3:
            term += f" + 0.01 * np.tanh(real({rng.choice(['s', 't', 'last', 'best', 'count'])}))"
        return term

    def _store(self):
        sign = self._rng.choice(["=", "=", "+=", "-="])
        return [f"{self._element(self._rng.choice(self._arrays))} {sign} {self._term()}"]

    def _stencil(self):
        name = self._rng.choice(self._arrays)
        first, second = (self._element(name, 0.5) for _ in range(2))
        return [f"{self._element(name, 0)} = 0.4 * {first} + 0.3 * {second} + {self._input()}"]

    def _scatter(self):
        one, other = self._pick(_ROWS), self._pick(_ROWS, 0.9)
        force = f"g = np.sin(a[i, :3] - a[{other}, 1:4])"
        return self._rng.choice(
            [
                [force, f"f[{one}] += g", f"f[{other}] -= g"],
                [force, f"f[{one}] = 0.5 * f[{self._pick(_ROWS)}] + g"],
                [f"g0 = {self._term()}", f"u[{one}] += g0", f"u[{other}] -= g0"],
                [f"u[{one}], u[{other}] = u[{one}] + 0.01, u[{other}] - {self._input()}"],
                [f"h[k[{one}] % 8] += 1"],
                [f"np.add.at(u, k[i : i + 2], {self._term()})"],
                [f"u[{other}] = np.maximum(u[{other}], {self._term()})"],
                [f"b[{one}] = 0.5 * b[{self._pick(_ROWS)}] + np.cos(a[i])"],
                [f"v[i : i + {self._rng.choice('12')}] = {self._term()}"],
            ]
        )

    def _reduction(self):
        term, rng = self._term(), self._rng
        key, order = self._pick((["c[i, j]"], ["real(k[i] % 4)"]), 0.3), rng.choice("<>")
        order += rng.choice(["", "", "="])
        return rng.choice(
            [
                [f"s += {term}"],
                [f"s += {term}"],
                [f"t -= {term}"],
                [f"t = {rng.choice(['', '0.5 * ', '-'])}t + {term}"],
                [f"product *= 1 + 0.001 * np.sin({term})"],
                [f"top = max(top, {rng.choice([key, self._input()])})"],
                [f"top = max({key}, top)"],
                [f"if {key} {order} best:", f"    best, where = {key}, i"],
                [f"if {key} {order} best:", f"    best = {key}", f"    last = {self._input()}"],
                [f"last = {term}"],
                ["seen = True"],
                [f"count += {rng.choice(['1', '2', 'i', 'int(k[i])'])}"],
                [f"items.append({term})"],
            ]
        )

    def _path(self):
        """A recurrence of its own for each element, whose length depends on the data."""
        step = f"    y = 0.7 * np.sin(y) + 0.2 * {self._input()}"
        loop = self._rng.choice(
            [
                ["for _ in range(4):", step],
                ["for _ in range(k[i] % 6):", step],
                ["left = k[i] % 20", "while left > 0:", step, "    left //= 2"],
                ["for r in range(m):", "    if c[i, r] > 0.5:", "        break", step],
            ]
        )
        target = self._rng.choice([f"{self._element(self._arrays[0])} =", "s +="])
        return [f"y = {self._input()}", *loop, f"{target} y"]

    def _scratch(self):
        first = self._pick((["0"], ["1", "i % 2"]))
        read = self._pick((["r", "m - 1 - r"], ["r - 1", "r + 1"]))
        return [
            *(
                f"for r in range({first}, m):",
                "    work[r] = np.sin(a[i, r] * x[i])",
                "y = real(0)",
            ),
            *("for r in range(m):", f"    y += work[{read}] * x[r]", f"u[{self._pick(_ROWS)}] = y"),
        ]

    def _row_sum(self):
        self._has_j = True
        lines = self._loop(_INNER, lambda: self._masked([f"y += {self._term()}"]))
        self._has_j = False
        return ["y = real(0)", *lines, f"{self._element(self._rng.choice('uv'))} = np.tanh(y)"]

    def _inner(self):
        self._has_j = True
        lines = self._loop(_INNER, lambda: self._statements(self._rng.choice([1, 1, 2])))
        self._has_j = False
        return lines

    def _masked(self, lines):
        if self._rng.random() > 0.25:
            return lines
        masked = [f"if {self._pick(_TESTS, 0.4)}:", *_indented(lines)]
        return masked + ["else:", *_indented(self._store())] * (self._rng.random() < 0.25)

    def _statements(self, count):
        kinds = [self._store] * 3 + [self._stencil, self._scatter, self._path]
        kinds += [self._reduction] * 3
        if not self._has_j:
            kinds += [self._inner] * 9 + [self._row_sum] * 2 + [self._scratch]
        return [line for _ in range(count) for line in self._masked(self._rng.choice(kinds)())]

    def _loop(self, table, statements):
        has_j, self._has_j = self._has_j, True
        header = self._pick(table, 0.3)
        self._has_j, name = has_j, "j" if has_j else "i"
        body = statements()
        if any(re.search(r"\[q\b", line) for line in body) and "q += 1" not in "".join(body):
            body += self._masked(["q += 1"])
        if header.startswith("while"):
            return [f"{name} = 0", header, *_indented([*body, f"{name} += 1"])]
        if self._rng.random() < 0.12:
            leave = self._rng.choice(["continue", "continue", "break"])
            body = [f"if {self._pick(_TESTS, 0.4)}:", f"    {leave}", *body]
        return [header, *_indented(body)]

    def source(self, number):
        lines = self._loop(_OUTER, lambda: self._statements(self._rng.choice([1, 1, 1, 2, 3])))
        if self._rng.random() < 0.1:
            lines = ["for _ in range(lo + 2):", *_indented(lines)]
        used = [name for name in _STARTS if re.search(rf"\b{name}\b", "\n".join(lines))]
        starts = [f"{name} = {_STARTS[name]}" for name in used]
        shown = {"items": "np.array(items)", "s": "real(s)", "top": "real(max(top, -9))"}
        results = [shown.get(name, name) for name in used if name != "work"]
        body = [*starts, *lines, f"return [{', '.join(['u', 'v', 'b', *results])}]"]
        views = ["b = a.copy()", *self._pick(_VIEWS, 0.25).split("; "), "return u, v, b"]
        return "\n".join(
            [
                *(f"def nest{number}(u, v, b, x, a, c, k, p, n, m, lo):", *_indented(body), "\n"),
                *(f"def arrays{number}(x, a):", *_indented(views), "\n"),
            ]
        )


def _indented(lines):
    return [f"    {line}" for line in lines]


_TEMPLATE = """import numpy as np

SETTINGS = {settings}
(N, M), real = {shape}, np.{real}


def programs():
    return [{pairs}]


def helper(y):
    return y / (1 + y * y)


{nests}"""


@strategies.composite
def cases(draw, targets):
    rng = draw(strategies.randoms(use_true_random=True))
    modes = ["value"] * 4 + ["in place"] * 2 + ["reverse"] * 4 + ["forward", "second", "mapped"]
    target, mode = rng.choice(targets), rng.choice(modes)
    real = "float64" if mode == "second" else rng.choice(["float64", "float64", "float32"])
    if target == "npu":  # It has no float64, which second differences need.
        real, mode = "float32", mode.replace("second", "reverse")
    shapes = [(130, 37), (67, 67), (900, 6), (300, 17)] if target == "cpu" else []
    rows, columns = shape = rng.choice([*shapes, *shapes, (12, 9)])
    settings = {
        "family": "nests",
        "target": target,
        "mode": mode,
        "memory": rng.choice([None, None, None, "64KiB"]),
        "threads": rng.choice([(2,), (3,), (3,), (1, 4)]),
        "is_static": rng.random() < 0.5,
        "is_reversed": rng.random() < 0.3,
        "has_nan": mode == "value" and rng.random() < 0.2,
        "n": rng.choice([rows - 1] * 6 + [rows, rows, rows // 2, 1, 0]),
        "m": rng.choice([columns - 1] * 6 + [columns, columns, 1, 0]),
        "lo": rng.choice([-1, 0, 1, 2]),
    }
    return _TEMPLATE.format(
        settings=settings,
        shape=shape,
        real=real,
        pairs=", ".join(f"(arrays{k}, nest{k})" for k in range(NESTS)),
        nests="\n".join(_Nest(rng).source(k) for k in range(NESTS)).rstrip() + "\n",
    )
