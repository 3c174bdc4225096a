"""Holding nests of element loops to NumPy. All of a file's that do not raise share one compile."""

import os
import runpy
from unittest import mock

import numpy as np
import pytest
from mlir import ir

import loopgrad as lg
from fuzzing import slopes
from loopgrad.ir import control, walk
from loopgrad.loops.dependence import partials
from loopgrad.support import trees

_RAISED = IndexError, ValueError, ZeroDivisionError
_STEP, _LONG_STEP = 1e-6, 1e-4


def _loss(results):
    """A sum with a different weight for each float, so that no two errors cancel."""
    floats = [np.ravel(x) for x in results if np.asarray(x).dtype.kind == "f"]
    weights = [np.cos(np.arange(k, k + len(x), dtype=x.dtype)) for k, x in enumerate(floats)]
    return sum(np.sum(x * w) for x, w in zip(floats, weights, strict=True))


def _separate(u, v, b):
    """The arrays as arguments. Views that overlap must instead be made in compiled code."""
    return (u, v, b) if u is v or not (np.shares_memory(u, v) or np.shares_memory(v, b)) else None


class _Case:
    def __init__(self, path, loaded):
        self.path, self.settings, self.real = str(path), loaded["SETTINGS"], loaded["real"]
        self.tolerance = 1e-9 if self.real is np.float64 else 1e-3
        self._wide = runpy.run_path(self.path)
        self._wide["helper"].__globals__.update(self._wide, real=np.float64)
        rng, rows, columns = np.random.default_rng(0), loaded["N"], loaded["M"]
        shapes = rows + 1, (rows, columns)
        self.point, self.direction = (
            tuple(rng.uniform(-1, 1, shape).astype(self.real) for shape in shapes) for _ in range(2)
        )
        c = rng.uniform(-1, 1, shapes[1]).round(2).astype(self.real)  # It has ties, and -0.0.
        if self.settings["has_nan"]:
            c[rng.random(c.shape) < 0.05] = np.nan
        self.data = c, rng.integers(0, rows - 1, rows + 1), rng.integers(0, columns, rows + 1)
        self.bounds = tuple(self.settings[name] for name in ("n", "m", "lo"))

    def in_numpy(self, pair, point=None):
        arrays, nest = pair
        point = point or self.point
        with np.errstate(all="ignore"):
            return nest(*arrays(*point), *point, *self.data, *self.bounds)

    def moved(self, number, step):
        """A nest's results in float64, at a step along the direction."""
        pairs = zip(self.point, self.direction, strict=True)
        point = [x.astype(float) + step * d.astype(float) for x, d in pairs]
        return self.in_numpy(self._wide["programs"]()[number], point)

    def expected(self, number, step=1.0):
        """The loss's slope, or its curvature."""
        if self.settings["mode"] == "second":
            step *= _LONG_STEP
            losses = [_loss(self.moved(number, k * step)) for k in (-1, 0, 1)]
            return np.diff(losses, 2)[0] / step**2
        losses = [_loss(self.moved(number, k * step * _STEP)) for k in (-1, 1)]
        return np.diff(losses)[0] / (2 * step * _STEP)

    def compiled(self, pairs, memory=None):
        """For each nest, its results, and the derivative that the mode asks for."""
        mode, fixed = self.settings["mode"], self.bounds if self.settings["is_static"] else None

        def run(pair, given, point, direction, data, bounds):
            def results(x, a):
                return pair[1](*(given or pair[0](x, a)), x, a, *data, *(fixed or bounds))

            def loss(x, a):
                found = results(x, a)
                return _loss(found), found

            def along(gradient):
                return sum(np.sum(g * d) for g, d in zip(gradient, direction, strict=True))

            def slope(x, a):
                gradient, found = lg.grad(loss, (0, 1), has_aux=True, memory=memory)(x, a)
                return along(gradient), found

            if mode == "reverse":
                return slope(*point)[::-1]
            if mode in ("forward", "second"):
                values, tangents = lg.jvp(loss if mode == "forward" else slope, point, direction)
                return values[1], tangents[0]
            if mode == "mapped":
                batch = [np.stack([d, x, x * d]) for x, d in zip(point, direction, strict=True)]
                return [each[1] for each in lg.vmap(results)(*batch)], None
            return results(*point), None

        def run_all(states, *rest):
            return [run(pair, given, *rest) for pair, given in zip(pairs, states, strict=True)]

        states = [_separate(*x(*self.point)) if mode == "in place" else None for x, _ in pairs]
        function = lg.jit(run_all, target=self.settings["target"])
        return function(states, self.point, self.direction, self.data, self.bounds)


def _error(found, expected):
    """The largest error, as a share of each result's size. Integers must be equal."""
    worst = 0.0
    for ours, theirs in zip(found, expected, strict=True):
        ours, theirs = np.asarray(ours, float), np.asarray(theirs)
        if ours.shape != theirs.shape or not np.array_equal(np.isnan(ours), np.isnan(theirs)):
            return np.inf
        gap = np.nanmax(np.abs(ours - theirs), initial=0)
        if gap and theirs.dtype.kind != "f":
            return np.inf
        worst = max(worst, gap / np.nanmax(np.abs(theirs.astype(float)), initial=1))
    return worst


def _compare(case, number, expected, found, derivative):
    """Returns whether they agree. If they do not, NumPy's own results must be as sensitive."""
    if (error := _error(found, expected)) > case.tolerance:
        own = _error(case.moved(number, case.tolerance / 1e3), expected)
        assert own > case.tolerance / 10, f"nest{number} is off by {error}: {found}, {expected}"
        return False
    if derivative is None:
        return True
    slope = case.expected(number)
    size = max(abs(slope), np.sqrt(case.point[1].size))
    allowed = size * (1e-3 if case.settings["mode"] == "second" else max(case.tolerance, 1e-6))
    if abs(derivative - slope) <= allowed:
        return True
    is_rough = not abs(case.expected(number, 0.3) - slope) <= allowed / 10
    assert is_rough, f"nest{number} has the derivative {derivative}, expected {slope}"
    return False


def _mark_and_reverse(loop, roles, mark=partials.mark):
    """Run a loop backwards too, which shows a wrong mark whether or not a target uses it."""
    mark(loop, roles)
    lower, upper, step = control.controls(loop)
    if walk.constant(step) == 1 and not any(x.kind in partials.SELECTIONS for x in roles):
        index = walk.body(loop).arguments[0]
        uses = walk.uses(index)
        with ir.InsertionPoint.at_block_begin(walk.body(loop)), loop.location:
            for name, other in (("subi", upper), ("addi", lower), ("subi", None)):
                operands = [index, step] if other is None else [other, index]
                index = ir.Operation.create(f"arith.{name}", [index.type], operands).result
        for user, number in uses:
            user.operands[number] = index


def _on_threads(case, pairs, count):
    with mock.patch.dict(os.environ, LOOPGRAD_NUM_THREADS=str(count)):
        memory = case.settings["memory"]
        return slopes.within_budget(lambda budget: case.compiled(pairs, budget), memory)


def check(path, loaded):
    case, pairs, expected, errors = _Case(path, loaded), loaded["programs"](), {}, {}
    if case.settings["target"] == "cuda":
        return "not run"
    for number, pair in enumerate(pairs):
        try:
            expected[number] = case.in_numpy(pair)
        except _RAISED as error:
            errors[number] = error
    for number, error in errors.items():
        with pytest.raises(type(error)) as raised:
            _on_threads(case, [pairs[number]], case.settings["threads"][-1])
        *_, line = (x.lineno for x in pytest.ExceptionInfo.from_exception(error).traceback)
        assert f'{path}", line {line + 1}\n' in str(raised.value), (number, line + 1, raised.value)
    chosen = [pairs[number] for number in expected]
    marking = _mark_and_reverse if case.settings["is_reversed"] else partials.mark
    with mock.patch.object(partials, "mark", marking):
        first, *others = (_on_threads(case, chosen, count) for count in case.settings["threads"])
    for other in others:
        np.testing.assert_equal(trees.leaves(other), trees.leaves(first), "threads")
    agreed = [
        _compare(case, *each, *got) for each, got in zip(expected.items(), first, strict=True)
    ]
    return "agreed" if all(agreed) else "ill-conditioned"
