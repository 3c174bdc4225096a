"""Smooth functions that are written through a kink, a saturation or a NaN that they discard.

They are checked at zeros and ties. Paths depend only on `x`, which is on a grid of quarters, and on
thresholds that are far from that grid.
"""

from hypothesis import strategies

from fuzzing import slopes

# `u` and `v` are vectors. `gaps` has NaN and infinities, `known` is where it has not, and `times`
# starts at 0.
_VECTORS = (
    *("({u} * {v})", "({u} - {v})", "np.sin({u})", "({u} - {u}[0])", "{u}[::-1]", "({u} * {s})"),
    *("np.abs({u}) ** 2", "np.square(abs({u}))", "np.hypot({u}, {v}) ** 2", "np.cos(np.abs({u}))"),
    "(np.maximum({u}, 0) + np.log1p(np.exp(-np.abs({u}))))",
    "np.logaddexp({u}, 0)",
    "np.where(x > 0.13, np.sqrt(x - 0.01) * {u}, {v})",
    "np.where(x < 0.13, {u}, np.log(x) * {v})",
    "np.where(abs(x) > 0.13, {u} / x, 1.0)",
    "np.where(known, {u} * gaps, {v})",
    "np.divide({u}, times, out=np.zeros(len(x)), where=times != 0)",
    "np.sqrt((2 + np.sin({u})) * times)",
    "((2 + np.sin({u})) * times) ** 0.3",
    "(1 / (1 + np.exp(-({u} + extremes))))",
    "np.tanh({u} + extremes)",
    "np.exp(-np.exp(np.sin({u}) + extremes))",
    "overwritten({u} * gaps, ~known, {v})",
    "np.nan_to_num({u} + np.where(known, 0, np.nan))",
)
_SCALARS = (
    *("np.mean({u})", "np.mean({u} * {v})", "np.linalg.norm({u}) ** 2", "np.std({u}) ** 2"),
    "np.sqrt(np.sum({u} ** 2)) ** 2",
    "np.nansum(({u} - np.where(known, gaps, np.nan)) ** 2)",
    "np.nanmean({u} * np.where(known, gaps, np.nan))",
    "np.sum(({u} * gaps)[known])",
    "np.sum({u} * gaps, where=known)",
    "np.sum(np.sin({u} + gaps)[1::3])",
    "skipping({u}, gaps)",
    "rejecting({u}, gaps)",
    "logsumexp(logsumexp({u}[:, None] + np.log(np.outer(times, times)), axis=0) + {v})",
    "logsumexp({u}, b=times)",
    "np.linalg.det(np.outer({u}, {v})[:3, :3] + np.diag(x[:3]))",
)

_TEMPLATE = """import numpy as np
from scipy.special import logsumexp

from fuzzing.prelude import overwritten, rejecting, skipping

SETTINGS = {settings}


def program(x):
{body}


X = np.array({point})
gaps = np.resize([np.nan, 0.5, np.inf, -np.inf, -0.25, 0.0], len(X))
known, times = np.isfinite(gaps), np.linspace(0, 1, len(X))
extremes = np.resize([-800.0, 0.0, 800.0], len(X))
"""


@strategies.composite
def cases(draw, targets):
    def pick(*options):
        return draw(strategies.sampled_from(options))

    def written(forms, depth):
        form = pick(*forms)
        vectors = {name: vector(depth - 1) for name in "uv" if f"{{{name}}}" in form}
        return form.format(**vectors, s=scalar(depth - 1) if "{s}" in form else "")

    def vector(depth):
        if depth <= 0:
            return pick("x", "state", "x[::-1]")
        return f"np.sin({written(_VECTORS, depth)} / 2)"

    def scalar(depth):
        return f"np.sin({written(_SCALARS, depth)} / len(x))"

    lines = ["state = x"]
    if steps := pick(0, 0, 1, 4):
        lines += [f"for _ in range({steps}):", f"    state = {vector(pick(1, 2))}"]
    lines += [f"return {scalar(pick(1, 2, 2, 3))} + np.mean({vector(1)})"]
    values = pick([0.0], [0.5], [0.0, 0.0, 0.5, -0.25], [0.0, 0.25, -0.5, 1.0, -1.0])
    settings = {
        "family": "singular",
        "target": "opencl" if pick(*targets) == "opencl" else "cpu",
        "mode": pick(*slopes.MODES),
        "memory": pick(None, None, None, 1),
    }
    return _TEMPLATE.format(
        settings=settings,
        body="\n".join(f"    {line}" for line in lines),
        point=[pick(*values) for _ in range(pick(3, 4, 6, 19))],
    )


def check(path, loaded):
    return slopes.check(loaded)
