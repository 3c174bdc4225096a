"""Holding derivatives to differences of a function that is known to be smooth. Nothing is excused.

A file has `program(x)`, its closed form `truth(x)` if that is another function, and the point `X`.
"""

import re

import numpy as np

import loopgrad as lg

MODES = "reverse", "reverse", "forward", "hessian", "twice reverse", "taylor", "mapped"
_STEPS = 4e-3, 1e-4, 2e-6  # A steep function needs one of the smaller ones.
# Central differences of the sixth order.
_STENCILS = {
    1: np.array([-1, 9, -45, 0, 45, -9, 1]) / 60,
    2: np.array([2, -27, 270, -490, 270, -27, 2]) / 180,
}


def _least(error):
    return int(re.search(r"works is (\d+) bytes", str(error))[1])


def within_budget(run, memory):
    """A budget that is too small must name one that works, unless that call then meets a NaN."""
    try:
        return run(memory)
    except lg.BudgetError as error:
        least = _least(error)
    try:
        return run(least)
    except lg.BudgetError as error:
        if "meets a NaN" not in str(error):
            raise
        return run(_least(error))


def _difference(function, x, direction, order, step):
    values = [function(x + k * step * direction) for k in range(-3, 4)]
    return _STENCILS[order] @ values / step**order


def _derivatives(program, x, direction, settings):
    """Some points, each with an order and the derivative of that order along the direction."""
    mode, memory, options = settings["mode"], settings["memory"], {"target": settings["target"]}

    def slope(x, memory):
        return lg.grad(program, memory=memory)(x) @ direction

    def compiled(function, *args):
        return within_budget(lambda m: lg.jit(function(m), **options)(*args), memory)

    if mode == "reverse":
        value, gradient = compiled(lambda m: lg.value_and_grad(program, memory=m), x)
        return [(x, 0, value), (x, 1, gradient @ direction)]
    if mode == "forward":
        value, tangent = lg.jit(lambda x: lg.jvp(program, (x,), (direction,)), **options)(x)
        return [(x, 0, value), (x, 1, tangent)]
    if mode == "hessian":
        return [(x, 2, direction @ lg.jit(lg.hessian(program), **options)(x) @ direction)]
    if mode == "twice reverse":
        return [(x, 2, compiled(lambda m: lg.grad(lambda x: slope(x, m)), x) @ direction)]
    if mode == "taylor":
        series = lg.jit(lambda x: lg.taylor(program, x, 2, direction), **options)(x)
        return [(x, order, value) for order, value in enumerate(series)]
    points = np.stack([x + 0.25, x, x[::-1]])
    gradients = lg.jit(lg.vmap(lg.grad(program)), **options)(points)
    return [(point, 1, each @ direction) for point, each in zip(points, gradients, strict=True)]


def check(loaded):
    program, x = loaded["program"], loaded["X"]
    truth = loaded.get("truth", program)
    direction = np.random.default_rng(len(x)).uniform(-1, 1, len(x))
    with np.errstate(all="ignore"):
        for point, order, found in _derivatives(program, x, direction, loaded["SETTINGS"]):
            if order:
                estimates = [_difference(truth, point, direction, order, step) for step in _STEPS]
                expected = min(estimates, key=lambda estimate: abs(estimate - found))
            else:  # The value is the program's own, however far its loops are from their limit.
                expected = program(point)
            bound = (1e-9, 1e-6, 1e-5)[order] * max(1, abs(expected), abs(truth(point)))
            assert abs(found - expected) <= bound, f"order {order}: {found}, expected {expected}"
    return "agreed"
