"""Smooth real functions that compute with complex arrays and scalars, and write through views.

Every value is squashed into the unit disc, so formulas can keep away from poles and branch cuts.
Points have zeros, which put values on the axes. Paths depend on the step, or on thresholds that are
far from the grid of quarters that `x` is on.
"""

from hypothesis import strategies

from fuzzing import slopes

# `u` and `v` are vectors, and `s` and `t` are scalars. Any of them may be real.
_FUNCTIONS = (
    *(f"np.{name}({{}})" for name in "exp expm1 sin cos tan sinh cosh tanh square conj".split()),
    *(f"np.{name}({{}} / 2)" for name in "arcsin arccos arctan arcsinh arctanh log1p".split()),
    *(f"np.{name}({{}} + 2j)" for name in "sqrt log arccosh reciprocal sign abs angle".split()),
    *("({} * 1j)", "({} - 2j) ** 1.5", "{} ** 3", "({} + 2) ** -2", "2 ** {}", "abs({}) ** 2"),
    *("{}.real", "{}.imag", "{}.conjugate()", "-{}"),
)
_VECTORS = (
    *(each.format("{u}") for each in _FUNCTIONS),
    *("({u} * {v})", "({u} + {s})", "({s} * {u} - {v})", "({u} / ({v} + 2j))", "({u} + 2) ** {v}"),
    *("{u}[::-1]", "np.roll({u}, 1)", "{u}[order]", "np.cumsum({u})", "np.cumprod({u})"),
    *("(matrix @ {u})", "({u} @ matrix.real)", "np.outer({u}, {v}).conj().T.mean(0)"),
    *("np.convolve({u}, {v}, 'same')", "np.correlate({u}, {v}, 'same')", "np.fft.fft({u})"),
    *("np.where(x > 0.13, {u}, {s})", "np.concatenate([{u}[1:], [{s}]])", "np.full_like(z, {s})"),
    *("np.einsum('ij,j,i->i', matrix, {u}, {v})", "np.array([e * {s} for e in {u}])"),
    *("{u} ** order", "{u}.astype(complex).view(float)[1::2]", "np.polyval({u}, {v})"),
    "np.linalg.solve(matrix + np.diag({u}) + 4 * np.eye(len(x)), {v})",
)
_SCALARS = (
    *(each.format("{s}") for each in _FUNCTIONS[::2]),
    *("({s} * {t})", "({s} / ({t} - 3))", "complex({s}.real, {t}.imag)", "cmath.exp({s})"),
    *("cmath.sqrt({s} - 2j)", "cmath.phase({s} + 2)", "complex({s}) ** 2", "{u}[-1]"),
    *("np.mean({u})", "np.prod({u})", "np.vdot({u}, {v})", "np.dot({u}, {v})", "np.var({u})"),
    *("np.linalg.norm({u}) ** 2", "np.trace(np.outer({u}, {v}))", "sum({u}[1:], {s})"),
    "({s} if x[0] > 0.13 else {t})",
)
_STATEMENTS = (
    *("z = {u} + 0j", "w = {u}", "c = {s}", "z *= {u}", "z[1:] = {u}[:-1]", "z[order] -= {u} / 2"),
    *("z.real = {u}.imag", "z.imag[::2] *= {s}.real", "z[x > 0.13] = {s}", "z[k % len(z)] = {s}"),
    *("np.multiply({u}, {v}, out=z)", "view *= {s}", "kept.append({s})", "z, other = other, z"),
    *("other = z", "other = z.copy()", "other += {u} / 4", "np.add.at(z, order // 2, {u} / 8)"),
)

_TEMPLATE = """import cmath

import numpy as np

SETTINGS = {settings}


def squash(z):
    return z / (1 + z.real**2 + z.imag**2)


def program(x):
    z, w, c, k = squash(x * phases), x / 2, {start}, 0
    other, kept, whole = squash(x + 0.5j), [0.5], squash(x * 1j)
    view = whole[1:]
{body}
    total = np.sum((z + other * 1j + w + whole) * phases) + c * (1 + 2j) + np.sum(np.array(kept))
    return total.real / len(x)


X = np.array({point})
order = np.arange(len(X))[::-1].copy()
phases = np.resize([1, 1j, -1, 0.6 - 0.8j], len(X))
matrix = np.exp(1j * np.outer(order, order + 1)) / len(X)
"""


@strategies.composite
def cases(draw, targets):
    def pick(*options):
        return draw(strategies.sampled_from(options))

    def written(forms, depth):
        form = pick(*forms)
        makers = {"u": vector, "v": vector, "s": scalar, "t": scalar}
        return form.format(**{k: make(depth) for k, make in makers.items() if f"{{{k}}}" in form})

    def vector(depth):
        if depth <= 0:
            return pick("squash(z)", "w", "squash(other)", "(x / 2)", "squash(x * phases)")
        return f"squash({written(_VECTORS, depth - 1)})"

    def scalar(depth):
        if depth <= 0:
            return pick("c", "(0.3j)", "squash(z[0])", "kept[-1]", "float(x[1] / 2)")
        return f"squash({written(_SCALARS, depth - 1)})"

    def block(depth):
        lines = []
        for _ in range(pick(1, 2, 3)):
            if depth and (head := pick(None, None, *heads)):
                lines += [head, *(f"    {line}" for line in block(depth - 1))]
            else:
                lines.append(written(_STATEMENTS, pick(0, 1, 1, 2)))
        return lines

    heads = "for k in range(3):", "for k in range(2 + (x[0] > 0.13)):", "if x[1] > 0.13:"
    values = pick([0.0, 0.5], [0.0, 0.25, -0.5, 1.0, -1.0])
    settings = {
        "family": "complex",
        "target": "opencl" if pick(*targets) == "opencl" else "cpu",
        "mode": pick(*slopes.MODES),
        "memory": pick(None, None, None, 1),
    }
    return _TEMPLATE.format(
        settings=settings,
        start=pick("0.5", "0.5j", "x[0] / 2"),
        body="\n".join(f"    {line}" for line in block(2)),
        point=[pick(*values) for _ in range(pick(3, 4, 19))],
    )


def check(path, loaded):
    return slopes.check(loaded)
