"""The comment on each loop gives the roles of its carried values, or "serial"."""

import inspect
import itertools

import numpy as np
import pytest
from mlir import ir

import loopgrad as lg
from helpers.oracle import check, normal
from loopgrad.ir import walk
from loopgrad.ir.context import compiling
from loopgrad.ir.passes import run_pipeline, span_of
from loopgrad.loops.dependence.partials import roles_of

N = 12
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def plain_subscripts(x, a, k, n, m):
    out, b = np.zeros(N), a.copy()
    for i in range(n):  # disjoint
        out[i] = out[i] * x[i - 1]
    for i in range(n):  # disjoint
        out[n - 1 - i] = out[n - 1 - i] * 2
    for i in range(n - 1, 0, -2):  # disjoint
        out[i] = out[i - 1] * 2
    for i in range(1, n):  # disjoint
        out[-i] = x[i]
    for i in range(n):  # disjoint
        for j in range(m):  # disjoint
            b[i, j] = b[i, j] * x[j]
    for i in range(n):  # disjoint
        b[:, i] = b[:, i] / b[:, i].sum()
    return out, b


@program
def neighbours(x, a, k, n, m):
    out = x.copy()
    for i in range(1, n):  # serial
        out[i] = out[i - 1] * 2
    for i in range(n - 1):  # serial
        out[i] = out[i + 1] * 2
    for i in range(n):  # serial
        out[i] = out[n - 1 - i] * 2
    for i in range(n):  # serial
        out[i // 2] = x[i]
    for i in range(n):  # serial
        out[k[i]] = x[i]
    for i in range(n):  # serial
        out[i] = out.sum()
    for i in range(0, n - 2, 2):  # serial
        out[i : i + 3] = x[i]
    for i in range(0, n - 2, 2):  # disjoint
        out[i : i + 2] = x[i]
    return out


@program
def negative_indices(x, a, k, n, m):
    out = x.copy()
    for i in range(-m, n):  # disjoint
        out[i] = i * 2.0
    for i in range(m - 3, n):  # disjoint
        out[i] = out[i] * x[i] + 1
    for i in range(N):  # disjoint
        out[i - 1] = i
    for i in range(N + 1):  # serial
        out[i - 1] = i
    for i in range(N - 1):  # disjoint
        out[i] = out[-1] * x[i]
    for i in range(N):  # serial
        out[i] = out[-1] * x[i]
    for i in range(N):  # disjoint
        out[(i + 3) % N] = x[i]
    for i in range(n):  # disjoint
        out[(i + 1) % n] = x[i]
    for i in range(n):  # serial
        out[i % m] = x[i]
    return out


@program
def flattened(x, a, k, n, m):
    out = np.zeros(N * N * N)
    for i in range(n):  # disjoint
        for j in range(m):  # disjoint
            out[i * m + j] = a[i, j]
    for j in range(m):  # disjoint
        for i in range(n):  # disjoint
            out[i * m + j] = a[j, i]
    for i in range(n):  # serial
        for j in range(m + 1):  # disjoint
            out[i * m + j] = a[i, j]
    for i in range(n):  # disjoint
        for j in range(m):  # disjoint
            for c in range(n):  # disjoint
                out[(i * m + j) * n + c] = a[i, j] * x[c]
    for i in range(n):  # disjoint
        out[i * m] = x[i]
    return out


@program
def triangles(x, a, k, n, m):
    c = a.copy()
    for i in range(n):  # disjoint
        for j in range(i):  # disjoint
            c[i, j] = c[j, i] = x[i] - x[j]
    for i in range(n):  # disjoint
        for j in range(i + 1, n):  # disjoint
            c[i, j], c[j, i] = c[j, i], c[i, j]
    for i in range(n):  # serial
        for j in range(n):  # disjoint
            c[i, j] = c[j, i] * 2
    for p in range(n):  # serial
        for i in range(p + 1, n):  # disjoint
            factor = c[i, p] / 7
            for j in range(p, n):  # disjoint
                c[i, j] -= factor * c[p, j]
    return c


@program
def sweeps(x, a, k, n, m):
    u = a.copy()
    for t in range(m):  # serial
        for i in range(1, n - 1):  # disjoint
            u[t + 1, i] = u[t, i - 1] + u[t, i + 1]
    for colour in range(m):  # serial
        for i in range(1, n - 1):  # disjoint
            for j in range(1 + (i + colour) % 2, n - 1, 2):  # disjoint
                u[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) / 4
    for i in range(1, n - 1):  # disjoint
        for j in range(1, n - 1):  # disjoint
            if (i + j) % 2 == 0:
                u[i, j] = (u[i - 1, j] + u[i, j + 1]) / 2
    for i in range(1, n - 1):  # serial
        for j in range(1, n - 1):  # disjoint
            if (i + j) % 2 == 0:
                u[i, j] = u[i - 1, j + 1] / 2
    return u


@program
def scatters(x, a, k, n, m):
    f, h, top = np.zeros((N, N)), np.zeros(N, int), np.zeros(N)
    for i in range(n):  # add
        for j in range(i + 1, n):  # add
            g = a[i] - a[j]
            f[i] += g
            f[j] -= g
    for i in range(n):  # add
        h[k[i]] = h[k[i]] + 1
    for i in range(n):  # add
        f += a * x[i]
    for i in range(n):  # max
        top[k[i]] = np.maximum(top[k[i]], x[i])
    for i in range(n):  # serial
        top[k[i]] += top[i]
    for i in range(n):  # serial
        top[k[i]] = x[i] - top[k[i]]
    for i in range(n):  # serial
        one, other = top[i], top[k[i]]
        top[i] = one + 1
        top[k[i]] = other - 1
    return f, h, top


@program
def scalars(x, a, k, n, m):
    s, p, seen, t, r = 0.0, 1.0, False, 0.0, 0.0
    for i in range(n):  # add mul or
        if x[i] < 0:
            continue
        s, p, seen = s + x[i] - x[i - 1], p * x[i], True
    for i in range(n):  # serial
        t = t * 0.5 + x[i]
    for i in range(n):  # serial
        r = r + r + x[i]
    for i in range(n):  # serial
        if t > 1:
            t -= x[i]
    for i in range(n):  # serial
        r = 0.0 if x[i] > 0 else r + x[i]
    return float(s), float(p), seen, float(t), float(r)


@program
def selections(x, a, k, n, m):
    best, where, top, last, low = x[0], -1, x[1], -1, x[2]
    for i in range(n):  # argmin order with
        for j in range(m):  # argmin order with with
            if k[j] > 2 and a[i, j] < best:
                best, where = a[i, j], j
    for i in range(n):  # argmax order
        top = max(top, x[i])
    for i in range(n):  # argmax with
        if x[i] > 0:
            last = i
    for i in range(n):  # serial
        if x[i] < low:
            low = x[i] / 2
    for i in range(n):  # serial
        if x[i] < low:
            low = x[i]
            top += 1
    return best, where, top, last, low


@program
def counters(x, a, k, n, m):
    out, c = np.zeros(N * N), 0
    for i in range(n):  # disjoint
        out[c] = x[i]
        c += 2
    c = 0
    for i in range(n):  # disjoint
        for j in range(i + 1, n):  # disjoint
            out[c] = x[i] * x[j]
            c += 1
    c = 0
    for i in range(n):  # disjoint
        for j in range(m):  # disjoint
            out[c] += a[i, j]
            c += 1
    d = 0
    for i in range(n):  # serial
        if x[i] > 0:
            out[d] = x[i]
            d += 1
    return out, c, d


@program
def scratch(x, a, k, n, m):
    out, work, kept = np.zeros(N), np.zeros(N), np.zeros(N)
    for i in range(n):  # disjoint
        work[0] = x[i]
        for j in range(1, m):  # serial
            work[j] = work[j - 1] * a[i, j]
        for j in range(m):  # add
            out[i] += work[m - 1 - j]
    for i in range(n):  # serial
        for j in range(1, m):  # disjoint
            kept[j] = a[i, j]
        out[i] += kept[0] + kept[1]
        kept[0] = x[i]
    return out


@program
def early_exits(x, a, k, n, m):
    b = a.copy()
    for i in range(n):  # disjoint
        for j in range(m):
            if b[i, j] > 1:
                break
            b[i, j] = x[j]
    flat = np.zeros(N * N)
    for i in range(n):  # disjoint
        for j in range(m):
            if b[i, j] > 1:
                break
            flat[i * m + j] = x[j]
    return b, flat


@program
def grids(x, a, k, n, m):
    b = a.copy()
    for i, j in np.ndindex(n, m):  # disjoint
        b[i, j] = b[i, j] * x[j]
    big = np.zeros((50, 50))
    for i, j in itertools.product(range(50), range(49, -1, -1)):  # disjoint
        big[i, j] = x[i % N] * j
    for i, j in itertools.combinations(range(1, 140, 2), 2):  # add
        big[i // 3, j // 3] += x[0] * i
    b += big[:N, 1 : N + 1]
    for i, row in enumerate(b):  # disjoint
        row *= x[i]
    return b


@program
def counted_whiles(x, a, k, n, m):
    b, i = a.copy(), 0
    while i < n:  # argmax disjoint with
        j = m
        while j >= 0:  # disjoint
            last = b[i, j]
            b[i, j] = last * x[j]
            j -= 2
        i += 1
    s, p = 0.0, m
    while p <= n:  # add
        s += x[p]
        p += 3
    q = n
    while q < m:  # add
        s += x[q]
        q += 1
    return b, i, j, float(s), p, q


@program
def python_integers(x, a, k, n, m):
    count, total, steps = 0, m, 0
    for i in range(n):  # add
        for j in range(m):  # add
            if a[i, j] > 0:
                count += 1
    for i in range(n):  # add add
        total -= i * i * int(k[i])
    for i in range(n):  # add add
        y, taken = x[i], 0
        while abs(y) < 50 and taken < 20:
            y, taken = y * y + 0.5, taken + 1
        steps += taken
    return count, total, steps


@program
def appends(x, a, k, n, m):
    items, rows, some = [1.0], [], []
    for i in range(n):  # disjoint disjoint
        items.append(x[i] * 2)
        rows.append(a[i] * x[i])
    for i in range(m):  # disjoint
        items.append(x[i])
    for i in range(n):  # serial
        if x[i] > 0:
            some.append(x[i])
    for i in range(n):  # serial
        items.append(items[-1] * x[i])
    return np.array(items), np.array(rows), np.array(some)


@program
def leftovers(x, a, k, n, m):
    b, t, u = a.copy(), 3.0, 4.0
    for i in range(n):  # disjoint
        for j in range(n):  # disjoint
            for step in range(m):
                if a[i, j] * step > 1:
                    break
            b[i, j] = step
    for i in range(n):  # disjoint
        for j in range(m - 5):
            t = a[i, j]
        b[i, 0] = t
    for i in range(n):  # serial
        for j in range(k[i] - 2):
            u = a[i, j]
        b[i, 1] = u
    return b


@program
def flags_and_flat_views(x, a, k, n, m):
    b, fine, found, late = a.copy(), True, False, True
    flat, wide = b.ravel(), b.reshape(4, -1)
    for i in range(n):  # disjoint
        for j in range(m):  # disjoint
            flat[i * m + j] = flat[i * m + j] * x[j] + 1
            flat[i * m + j] += x[i]
    for i in range(n):  # disjoint
        wide[1, i] = wide[0, i]
    for y in x:  # and or
        fine, found = fine and y < 9, found or y > 1
    for i in range(n):  # serial
        late = late and x[k[i] * 3 * i] > 9
    return b, bool(fine), bool(found), bool(late)


def arguments():
    return normal(N), normal(N, N, seed=1), np.arange(N) * 5 % 7, N - 2, 5


def marked(function):
    """The kinds of each marked loop's roles, by its line."""
    text = lg.jit(function).lower(*arguments()).text(locations=True)
    with compiling():
        module = ir.Module.parse(text).operation
        run_pipeline(
            module, ["canonicalize-loops", "version-loops", "simplify", "mark-parallel-loops"]
        )
        return {
            span_of(op.location).line: " ".join(sorted(x.kind for x in roles))
            for op in walk.find(walk.body(module), "scf.for")
            if (roles := roles_of(op)) is not None
        }


@pytest.mark.parametrize("function", PROGRAMS)
def test_roles(function):
    lines, first = inspect.getsourcelines(function)
    found = marked(function)
    wrong = [
        (number, line.strip(), roles)
        for number, line in enumerate(lines, first)
        if "#" in line and not line.endswith(f"# {(roles := found.get(number, 'serial'))}\n")
    ]
    assert not wrong, "\n".join(map(str, wrong))


@pytest.mark.slow
@pytest.mark.parametrize("function", PROGRAMS)
def test_results(function):
    check(function, *arguments())


def test_a_sum_of_python_integers_still_overflows():
    def total(n, first, factor):
        for i in range(n):
            first += i * factor
        return first

    compiled = lg.jit(total)
    assert compiled(1000, -5, 2**40) == total(1000, -5, 2**40)
    with pytest.raises(OverflowError):
        compiled(1000, 0, 2**50)


@pytest.mark.slow
def test_long_products_of_ranges_are_iterators_like_any_other():
    def uses(x):
        points = itertools.product(range(3, 18), repeat=3)
        total = sum(x[k % N] * (i - j * c) for k, (i, j, c) in enumerate(points))
        pairs = np.array(list(itertools.combinations(range(70), 2)))
        rest = itertools.combinations(range(70), 2)
        first, weights = next(rest), zip(x, itertools.product(range(50), range(50)), strict=False)
        return total, pairs, first, sum(i * j for i, j in rest), sum(y * j for y, (_, j) in weights)

    check(uses, normal(N), strict=False)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extrema_keep_pythons_meaning_of_nan_and_of_ties(dtype):
    def lifted(y):
        while y < -3:  # With this inside, a loop does not become a kernel.
            y += 1
        return y

    def extrema(a):
        first, last, low, where, at = 0.0, -0.0, np.inf, -1, -1
        for row in a:
            for y in row:
                last, low = max(lifted(y), last), min(y, low)
        for i in range(len(a)):
            for j in range(a.shape[1]):
                first = max(first, lifted(a[i, j]))
        best = worst = a[0, 0]
        for k, y in enumerate(a.ravel()):
            y = lifted(y)
            if y > best:
                best, where = y, k
            if y <= worst:
                worst, at = y, k
        return np.array([first, last, low, best, worst, where, at])

    compiled, a = lg.jit(extrema), np.minimum(normal(150, 333), 0).round().astype(dtype)
    assert all("while" in x.span.text() for x in compiled.profile(a).loops if x.dependence)
    for place in (None, (70, 5), (149, 330), (149, 332), (0, 0)):
        if place:
            a[place] = np.nan
        assert repr(compiled(a).tolist()) == repr(extrema(a).tolist())
