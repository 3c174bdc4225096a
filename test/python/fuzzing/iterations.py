"""Loops that stop on a tolerance, whose answer is known in closed form.

Each solves `curve(y) == curve(answer(x))` for `y`, and may start at the solution.
"""

from hypothesis import strategies

import loopgrad as lg
from fuzzing import slopes

_ANSWERS = "np.sin(x[0]) + x[1] * x[2]", "np.exp(x[1] / 2) - 1", "x[0] * x[0] - x[2] / 2"
_VECTOR_ANSWERS = "np.sin(x) + x[0] * x[::-1]", "x / 2 + x[1] ** 2", "np.tanh(x) * np.cos(x[2])"
# Each with its slope, which is between 0.6 and 1.5.
_CURVES = (
    ("y + 0.3 * np.sin(y)", "1 + 0.3 * np.cos(y)"),
    ("y + np.tanh(y) / 2", "1 + (1 - np.tanh(y) ** 2) / 2"),
    ("1.25 * y", "1.25"),
)
_UPDATES = {
    "newton": "y = y - (curve(y) - goal) / slope(y)",
    "damped newton": "y = y - 0.7 * (curve(y) - goal) / slope(y)",
    "sweep": "y = y + goal - curve(y)",
    "relaxation": "y = 0.4 * y + 0.6 * (y + goal - curve(y))",
}
_SCALAR_SIZES = "abs({})", "np.abs({})", "np.sqrt(({}) ** 2)"
_VECTOR_SIZES = "np.max(np.abs({}))", "np.linalg.norm({})", "np.abs({}).sum()"

_BISECTION = """low, high = y - 8, y + 8
while high - low > tol:
    middle = (low + high) / 2
    if curve(middle) < goal:
        low = middle
    else:
        high = middle
y = (low + high) / 2"""
_CONJUGATE_GRADIENTS = """r = goal - curve(y)
p, size = r.copy(), r @ r
while np.sqrt(size) > tol:
    length = size / (p @ curve(p))
    y, r = y + length * p, r - length * curve(p)
    p, size = r + (r @ r) / size * p, r @ r"""

_TEMPLATE = """import numpy as np

SETTINGS = {settings}


def program(x):
    y, total = START, 0.0
    for step in range({steps}):
        y = solve(curve(answer(x) * {growth}), y, {tolerance})
        total += np.sum(np.sin(y) * WEIGHTS)
    return total


def truth(x):
    return sum(np.sum(np.sin(answer(x) * {growth}) * WEIGHTS) for step in range({steps}))


def answer(x):
    return {answer}


def curve(y):
    return {curve}


def slope(y):
    return {slope}


def solve(goal, y, tol):
{body}
    return y


X = np.array({point})
START = answer(X) + {offset}
WEIGHTS = np.cos(np.arange(START.size)).reshape(START.shape)
"""


def _loop(pick, update, is_vector):
    size = pick(*(_VECTOR_SIZES if is_vector else _SCALAR_SIZES))
    limit = pick("tol", "tol", f"tol * (1 + {size.format('goal')})")
    residual, change = size.format("curve(y) - goal"), size.format("y - old")
    is_done = pick(
        f"{residual} < {limit}",
        f"{residual} <= {limit}",
        "np.all(np.abs(curve(y) - goal) < tol)",
        "np.sum((curve(y) - goal) ** 2) < tol**2",
        "np.allclose(curve(y), goal, rtol=0, atol=tol)",
    )
    leave = pick("break", "break", "return y")
    return pick(
        f"while {residual} > {limit}:\n    {update}",
        f"while not {is_done}:\n    {update}",
        f"k = 0\nwhile {residual} > {limit} and k < 200:\n    {update}\n    k += 1",
        f"for _ in range(200):\n    if {is_done}:\n        {leave}\n    {update}",
        f"for _ in range(200):\n    {update}\n    if {is_done}:\n        {leave}",
        f"while True:\n    old = y\n    {update}\n    if {change} < {limit}:\n        {leave}",
        f"error = 1.0\nwhile error > {limit}:\n    old = y\n    {update}\n    error = {change}",
    )


@strategies.composite
def cases(draw, targets):
    def pick(*options):
        return draw(strategies.sampled_from(options))

    method = pick(*_UPDATES, *_UPDATES, "bisection", "conjugate gradients")
    is_vector = method == "conjugate gradients" or (method in _UPDATES and pick(False, True))
    curve, slope = pick(*_CURVES)
    if method == "conjugate gradients":
        curve, body = "3 * y - np.roll(y, 1) - np.roll(y, -1)", _CONJUGATE_GRADIENTS
    else:
        body = _BISECTION if method == "bisection" else _loop(pick, _UPDATES[method], is_vector)
    values = pick([0.0], [0.5], [0.0, 0.25, -0.5, 1.0])
    settings = {
        "family": "iterations",
        "target": "opencl" if pick(*targets) == "opencl" else "cpu",
        "mode": pick(*slopes.MODES),
        "memory": pick(None, None, None, 1, 4 << 10),
        "corrects_itself": method in _UPDATES,
    }
    return _TEMPLATE.format(
        settings=settings,
        steps=pick(1, 1, 3),
        growth=pick("1", "(1 + step / 4)"),
        tolerance=pick(1e-12, 1e-13, 1e-10),
        answer=pick(*(_VECTOR_ANSWERS if is_vector else _ANSWERS)),
        curve=curve,
        slope=slope,
        body="\n".join(f"    {line}" for line in body.splitlines()),
        point=[pick(*values) for _ in range(pick(3, 5))],
        offset=pick(0.0, 0.0, 1e-11, 1e-5, 0.7),
    )


def check(path, loaded):
    try:
        return slopes.check(loaded)
    except (lg.ConvergenceError, lg.CompileError) as error:
        if loaded["SETTINGS"]["corrects_itself"] or "custom_" not in str(error):
            raise AssertionError("this loop has a derivative, or a remedy") from error
        assert str(path) in str(error), error
        return "raised with the remedy"
