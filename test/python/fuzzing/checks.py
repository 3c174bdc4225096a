"""Holding a generated program to NumPy: its values, its errors, and its derivatives."""

import copy
import re
import warnings

import numpy as np

import loopgrad as lg
from fuzzing import plans, slopes
from fuzzing.expressions import DTYPES, WRAPPING, is_float
from loopgrad.support import trees

_RAISED = IndexError, ValueError, ZeroDivisionError, OverflowError
_STEP = 1e-6
_POINTS = {
    "ties": [0.0, 0.0, -0.0, 0.5, 0.5, -1.0],
    "not finite": [0.0, 0.5, -1.0, 0.25, 2.0, -0.75, np.nan, np.inf, -np.inf],
}


def _argument(kind, shape, seed, point="smooth"):
    rng = np.random.default_rng(seed)
    is_drawn = point == "smooth" or (point == "not finite" and not is_float(kind))
    numbers = rng.normal(size=shape) if is_drawn else rng.choice(_POINTS[point], shape)
    numbers = numbers > 0 if kind == "bool" else numbers if is_float(kind) else 3 * numbers
    numbers = np.asarray(numbers, np.int64 if kind in WRAPPING else None)
    return numbers.astype(DTYPES[kind])[()]


def _differs(found, expected, tolerance):
    for ours, theirs in zip(trees.leaves(found), trees.leaves(expected), strict=True):
        bound = tolerance * np.max(np.abs(theirs), initial=1, where=np.isfinite(theirs))
        if np.shape(ours) != np.shape(theirs) or not np.allclose(ours, theirs, 0, bound, True):
            return True
    return False


def _reference(path):
    """NumPy can read what it has just written if one vector is assigned to another that overlaps.

    Compiled code never does (docs/numpy.md), so the reference copies each source.
    """
    scope = {}
    exec(re.sub(r"(?m)^( .*?\] = )(.*)$", r"\1np.copy(\2)[()]", path.read_text()), scope)
    return scope["program"]


class Case:
    def __init__(self, path, loaded):
        self.path = str(path)
        self.program, self.settings = loaded["program"], loaded["SETTINGS"]
        self._plain, self._precise = _reference(path), _reference(path)
        self._precise.__globals__["f32"] = np.float64  # For differences.
        described, self.point = self.settings["arguments"], self.settings["point"]
        arrays = (_argument(*x, k, self.point) for k, x in enumerate(described))
        self.args = *arrays, self.settings["n"]
        self.direction = tuple(_argument(*x, 7 + k) for k, x in enumerate(described[:2]))
        self.tolerance = 5e-4 if "f32" in self.settings["floats"] else 1e-9
        self.target = self.settings["target"]

    def in_numpy(self, step=0.0, *, with_third=False):
        """The results, and the arguments afterwards. A step moves two, and widens their type."""
        args = list(copy.deepcopy(self.args))
        if with_third and args[2].dtype.kind == "f":
            args[2] = args[2].astype(float) * (1 + step)
        if step:
            args = [x.astype(float) if np.result_type(x).kind == "f" else x for x in args]
            args[:2] = (
                x + step * d.astype(float) for x, d in zip(args, self.direction, strict=False)
            )
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return (self._precise if step else self._plain)(*args), args[:3]

    def _loss_at(self, step):
        return self.in_numpy(step)[0][0]

    def _slope(self, step, at=0.0):
        return (self._loss_at(at + step) - self._loss_at(at - step)) / (2 * step)

    def is_ill_conditioned(self):
        """Whether NumPy's own values or slopes change with the rounding, or near the arguments."""
        try:
            step = self.tolerance / 1e3
            moved = [self.in_numpy(sign * step, with_third=True) for sign in (1, -1)]
            near = [self._slope(_STEP), self._slope(_STEP, 2 * step), self._slope(10 * _STEP)]
            if self.point == "ties":  # A maximum or a sort of equal elements has a true kink.
                near += [self._slope(_STEP, side * 2 * _STEP) for side in (1, -1)]
        except _RAISED:
            return True
        if any(_differs(each, self.in_numpy(), self.tolerance / 3) for each in moved):
            return True
        rough = _differs(near[1:], near[:1] * (len(near) - 1), max(self.tolerance, 1e-5) / 3)
        return rough and self.settings["mode"] not in ("value", "mapped")

    def _run_quietly(self, function):
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return function(*copy.deepcopy(self.args))

    def reads_what_it_overwrites(self):
        """Whether `_reference` makes a difference."""
        return _differs(self._run_quietly(self.program), self._run_quietly(self._plain), 0)

    def converts_a_nan(self):
        """What integer that gives is not defined."""
        with np.errstate(all="warn"), warnings.catch_warnings(record=True, action="always") as seen:
            self._plain(*copy.deepcopy(self.args))
        return any("in cast" in str(each.message) for each in seen)

    def _along(self, gradient):
        return sum(
            np.sum(g * d, dtype=float) for g, d in zip(gradient, self.direction, strict=True)
        )

    def _loss(self):
        program, (z, n) = self.program, self.args[2:]
        return lambda x, y: program(x, y, z.copy(), n)[0]

    def _reverse(self):
        def run(memory):
            options = {"has_aux": True, "memory": memory, "target": self.target}
            return lg.value_and_grad(self.program, (0, 1), **options)(*self.args)

        results, gradient = slopes.within_budget(run, self.settings["memory"])
        return results, self._along(gradient)

    def _forward(self, function):
        compiled = lg.jit(lambda at, along: lg.jvp(function, at, along), target=self.target)
        return compiled(self.args[:2], self.direction)

    def _mapped(self):
        """Lanes that start apart take different paths. Those on a knife's edge are left out."""
        steps = 1e-30, 0.3, -0.7
        batched = [
            np.stack([x + s * d for s in steps])
            for x, d in zip(self.args, self.direction, strict=False)
        ]
        try:
            near = np.array(
                [[self._loss_at(s * k) for s in steps] for k in (1, 1 + self.tolerance / 100)]
            )
        except _RAISED:
            return [], [], 0
        firm = np.isclose(*near, self.tolerance / 3) & (np.abs(near[0]) < 1e6)
        found = lg.jit(lg.vmap(self._loss()), target=self.target)(*batched)
        return found[firm], near[0][firm], self.tolerance

    def _second(self):
        """The curvature along the direction, by either mode over reverse, and by differences."""

        def run(memory):
            slope, (dx, dy) = lg.grad(self._loss(), (0, 1), memory=memory), self.direction
            if self.settings["n"] % 2:
                return self._forward(slope)

            def along(x, y):
                by_x, by_y = slope(x, y)
                return np.sum(by_x * dx) + np.sum(by_y * dy), (by_x, by_y)

            return lg.grad(along, (0, 1), has_aux=True, target=self.target)(*self.args[:2])[::-1]

        gradient, product = slopes.within_budget(run, self.settings["memory"])
        found = [self._along(gradient), self._along(product)]
        step = 100 * _STEP
        coarse, fine = (
            (self._slope(h, h) - self._slope(h, -h)) / (2 * h) for h in (3 * step, step)
        )
        is_smooth = not _differs(coarse, fine, 1e-4)
        return found, [self._slope(_STEP), fine if is_smooth else found[1]]

    def comparisons(self):
        """What compiled code gives, what it should, and the tolerance."""
        mode, loose = self.settings["mode"], max(self.tolerance, 1e-5)
        if self.target == "cuda":  # There may be no GPU, so this only goes as far as PTX.
            lowered = lg.grad(self._loss(), target="cuda").lower(*self.args[:2])
            assert ".target sm_" in lowered.text("target")
        elif mode == "value":
            args = copy.deepcopy(self.args)
            found = lg.jit(self.program, target=self.target)(*args), list(args[:3])
            yield found, (expected := self.in_numpy()), self.tolerance
            assert [x.dtype for x in found[0]] == [x.dtype for x in expected[0]]
        elif mode == "mapped":
            yield self._mapped()
        elif mode == "second":
            yield *self._second(), max(self.tolerance * 4, 1e-3)
        else:
            if mode != "forward":
                results, reverse = self._reverse()
                yield results, self.in_numpy()[0], self.tolerance
                yield reverse, self._slope(_STEP), loose
            if mode != "reverse":
                value, forward = self._forward(self._loss())
                yield value, self.in_numpy()[0][0], self.tolerance
                yield forward, self._slope(_STEP), loose
            if mode == "both":
                yield forward, reverse, 10 * self.tolerance


def _check(case):
    try:
        results = trees.leaves(case.in_numpy())
    except _RAISED as error:
        if case.target == "cuda":
            return "not run"
        try:
            lg.jit(case.program, target=case.target)(*case.args)
        except type(error) as ours:
            assert case.path in str(ours) or "prelude.py" in str(ours), ours
            return "raised as NumPy does"
        raise AssertionError(f"only NumPy raises {error!r}") from None
    if case.point == "not finite":
        if case.converts_a_nan():
            return "not run"
        results = [np.nan_to_num(x, posinf=0, neginf=0) for x in results]
    if not all(np.all(np.abs(x) < 1e6) for x in results):
        return "not run"
    for found, expected, tolerance in case.comparisons():
        if _differs(found, expected, tolerance):
            assert case.is_ill_conditioned(), f"found {found}\nexpected {expected}"
            return "ill-conditioned"
    return "compiled" if case.target == "cuda" else "agreed"


def check(path, loaded):
    case = Case(path, loaded)
    with plans.drawn(case.settings["plans"]):
        return _check(case)
