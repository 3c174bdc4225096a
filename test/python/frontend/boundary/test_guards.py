"""A compiled function follows what it reads from outside."""

import ast
import builtins
import dataclasses
import enum
import functools
import linecache
import math
import os
import subprocess
import sys
import types
from unittest import mock

import numpy as np
import pytest

import loopgrad as lg
from helpers.frontend_checks import cell, refused
from helpers.oracle import assert_same, check

SOURCE = """
RATE, WEIGHTS, TABLE, MODE = 2.0, np.ones(2), {"a": [1.0]}, "up"
lookup = TABLE.get

def helper(x, gain=3.0, *, shift=1):
    return x * gain + shift

class Settings:
    scale = 5.0

    def __init__(self):
        self.bias = np.zeros(2)

    @property
    def level(self):
        return self.scale

    def apply(self, x):
        return x + self.bias + self.level + getattr(self, "extra", 0)

settings = Settings()

def f(x):
    y = helper(x) * RATE + WEIGHTS + sum(lookup("a")) + abs(x)
    return settings.apply(y if MODE == "up" else -y)
"""
CHANGES = [
    "RATE = 3.0",
    "RATE = np.array([1.0, 2.0])",
    "WEIGHTS[0] = 4",
    "WEIGHTS = np.arange(2)",
    "TABLE['a'].append(2.0)",
    "MODE = 'down'",
    "def helper(x): return x - 1",
    "helper.__defaults__ = (4.0,)",
    "helper.__kwdefaults__['shift'] = 2",
    "abs = lambda x: 100",
    "Settings.scale = 6.0",
    "Settings.level = property(lambda self: 9.0)",
    "Settings.apply = lambda self, x: x",
    "settings.bias = np.ones(2)",
    "settings.extra = 1",
]


@pytest.mark.parametrize("change", CHANGES)
def test_change_from_outside(change):
    scope = cell(SOURCE)
    compiled = lg.jit(scope["f"])
    before = compiled(1.5)
    assert_same(before, scope["f"](1.5))
    cell(change, scope)
    assert_same(compiled(1.5), scope["f"](1.5))
    assert not np.array_equal(before, compiled(1.5))


def test_closures_of_one_definition():
    def make(gain, size):
        return lambda x: np.ones(size) * x * gain

    for gain, size in [(1.0, 2), (2.0, 2), (3.0, 3), (-0.0, 2)]:
        check(make(gain, size), 2.0)


def test_attribute_of_a_module():
    config = types.ModuleType("config")
    config.rate = 1.0
    compiled = lg.jit(lambda x: x * config.rate)
    assert compiled(2.0) == 2
    config.rate = 4.0
    assert compiled(2.0) == 8


def test_captured_array_is_written():
    total = np.zeros(2)

    @lg.jit
    def accumulate(x):
        total[:] += x

    accumulate(1.0)
    accumulate(2.0)
    assert_same(total, np.full(2, 3.0))


def test_captured_list_cannot_be_changed():
    log = []
    push = log.append

    def logged(x):
        push(x)  # here

    refused(logged, 1.0, match="global or captured")
    assert log == []


def twice(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


def test_wrapping_decorators():
    @twice
    def outer(x):
        @twice
        def inner(y, gain=1.0):
            return y * gain

        return inner(x, gain=x)

    check(outer, 3.0)
    sine = twice(np.sin)
    check(lambda x: sine(x), 0.5)


class Kind(enum.Enum):
    SOFT = 0.5
    HARD = 2.0


@dataclasses.dataclass
class Model:
    weights: np.ndarray
    kind: Kind

    def __call__(self, x):
        return self.weights @ x * self.kind.value

    @lg.jit
    def compiled(self, x):
        return self(x) if self.kind is Kind.SOFT else self.negated(x)

    @staticmethod
    def negated(x):
        return -x.sum()


def test_methods():
    x = np.array([1.0, 2.0])
    soft, hard = Model(x * 2, Kind.SOFT), Model(x * 3, Kind.HARD)
    assert (soft.compiled(x), hard.compiled(x)) == (5, -3)
    assert_same(lg.grad(soft)(x), x)
    assert_same(lg.grad(hard.__call__)(x), x * 6)
    assert_same(lg.grad(functools.partial(Model.__call__, hard))(x), x * 6)


def test_cell_compiled_one_statement_at_a_time():
    source = "import numpy as np\ndef f(x):\n    return np.sin(x).sum()\n"
    source += "g, h = lambda x: x, lambda x: -x\n"
    name, scope = "<ipython-input-1>", {}
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    for statement in ast.parse(source).body:
        exec(compile(ast.Module([statement], []), name, "exec"), scope)
    for function in "fgh":
        check(scope[function], np.ones(2))


def test_python_dash_c():
    program = "import loopgrad as lg\nf = lambda x: 1 / x\nprint(lg.grad(f)(2.0))\nlg.jit(f)(0.0)"
    done = subprocess.run([sys.executable, "-uc", program, "more"], capture_output=True, text=True)
    assert done.stdout == "-0.25\n"
    assert "f = lambda x: 1 / x" in done.stderr.partition("ZeroDivisionError")[2]


def test_a_tensor_keeps_its_meaning_or_is_refused():
    torch = pytest.importorskip("torch")
    x, plain = torch.tensor([[1.0, 2.0], [4.0, 8.0]]), np.arange(3.0)

    def carried(x):
        y = np.ones((2, 2))
        for _ in range(3):
            total = y.var()
            y = x * total
        return total

    found = lg.jit(lambda x, plain: (x.T @ x).max() + x.sum(0).mean() * plain.std())(x, plain)
    assert found == pytest.approx(float((x.T @ x).max() + x.sum(0).mean() * plain.std()))
    assert lg.jit(lambda x: np.asarray(x).std())(x) == pytest.approx(x.numpy().std())

    def swap(x):
        x[0, 0], x[1][1] = x[1][1], x[0, 0]

    ours, theirs = x.clone(), x.clone()
    lg.jit(swap)(ours)
    swap(theirs)
    assert ours.tolist() == theirs.tolist()
    for function in (
        lambda x: (x * 2)[0].std(),
        lambda x: x.transpose(0, 1),
        lambda x: x.repeat(2, 1),
        lambda x: x.max(0)[1],
        lambda x: isinstance(x, torch.Tensor),
        lg.grad(lambda x: x.var()),
        carried,
    ):
        with pytest.raises(lg.CompileError, match="may be a Tensor"):
            lg.jit(function)(x)


def load(path, text):
    path.write_text(text)
    exec(compile(text, str(path), "exec"), scope := {})
    return scope["f"]


EDITED = """
def f(x, limit=2):
    total = 1
    for k in range(4):
        if k > 1 and x is not None:
            if k in {2, 7}:
                continue
            total += (k, 1)[x > limit]
        total *= 2
    return total
"""


@pytest.mark.parametrize(
    "old, new",
    [
        ("continue", "break"),
        (" and ", " or  "),
        ("is not", "is    "),
        ("if k in", "if k not in"),
        ("{2, 7}", "{3, 7}"),
        ("        total *= 2", "            total *= 2"),
        ("(k, 1)", "[1, k]"),
    ],
)
def test_an_edit_counts_once_it_is_loaded(tmp_path, old, new):
    path, edited = tmp_path / "edited.py", EDITED.replace(old, new)
    before = load(path, EDITED)
    path.write_text(edited)
    with pytest.raises(lg.CompileError, match="changed after it was loaded"):
        lg.jit(before)(1)
    after = load(path, edited)
    assert lg.jit(after)(1) == after(1) != before(1)
    assert lg.jit(load(path, EDITED))(1) == before(1)


def test_defaults_come_from_the_function_and_not_its_source(tmp_path):
    path = tmp_path / "defaults.py"
    assert lg.jit(load(path, "def f(x, y):\n    return x - y\n"))(3, 1) == 2
    assert lg.jit(load(path, "def f(x, y=5):\n    return x - y\n"))(3) == -2


def test_lambdas_on_one_line_without_columns(tmp_path):
    (tmp_path / "pair.py").write_text(
        "import loopgrad as lg\n"
        "fs = lambda x: x + 1, (lambda k, g=lambda x: -x: lambda x: g(x) * k)(3), lambda x: x * 9\n"
        "print(*(lg.jit(f)(2) for f in fs))\n"
    )
    settings = os.environ | {"PYTHONNODEBUGRANGES": "1"}
    done = subprocess.run([sys.executable, tmp_path / "pair.py"], env=settings, capture_output=True)
    assert done.stdout.split() == [b"3", b"-6", b"18"], done.stderr


POINT = """
import typing
class Point(typing.NamedTuple):
    x: float
    def __mul__(self, other):
        return Point(self.x * other * K)
    def __abs__(self):
        return self.x * K
class Scaled(Point):
    def __new__(cls, x):
        return super().__new__(cls, x * K)
"""


@pytest.mark.parametrize(
    "start, expression, change",
    [
        ("R = range(1, 8, 3)", "x * R.stop", "R = range(1, 9, 3)"),
        ("R = range(0)", "x * R.start", "R = range(4, 4)"),
        ("D = {1: 0}", "[k * 2**53 + 1 - k * 2**53 for k in D]", "D = {1.0: 0}"),
        ("S = {0.0}", "np.copysign(x, list(S)[0])", "S = {-0.0}"),
        ("Z = complex(-1, 0.0)", "x * np.angle(Z)", "Z = complex(-1, -0.0)"),
        ("class C: pass", "getattr(C, 'gain', 1) * x", "C.gain = 3"),
        ("class C: gain = 1\nD = {C(): 0}", "[c.gain * x for c in D]", "C.gain = 3"),
        ("K = 1\nv = np.vectorize(lambda t: t * K)", "v(np.array([1.5, 2])) * x", "K = 3"),
        ("v = np.vectorize(lambda t: t / 2)", "v(3) * x", "v = np.vectorize(v.pyfunc, 'l')"),
        ("K = 1\nv = np.frompyfunc(lambda t, u: t * K + u, 2, 1)", "v(2, 1) * x", "K = 3"),
        ("p = np.poly1d([1.0, 2])", "p(3.0) * x", "p[0] = 7"),
        ("p = np.polynomial.Polynomial([1.0, 2])", "p.coef * x", "p.coef[0] = 7"),
        (f"K = 1{POINT}", "(Point(x) * 2).x", "K = 3"),
        (f"K = 1{POINT}", "abs(Point(x))", "K = 3"),
        (f"K = 2{POINT}", "Scaled(x)", "K = 3"),
        ("make = lambda: lambda: 0\ng = h = make()", "x * (g is h)", "h = make()"),
        ("make = lambda: lambda: 0\ng, h = make(), make()", "x * (g is h)", "h = g"),
    ],
)
def test_a_change_that_is_easy_to_miss(start, expression, change):
    scope = cell(f"{start}\nf = lambda x: {expression}")
    compiled = lg.jit(scope["f"])
    assert_same(before := compiled(1.5), scope["f"](1.5), strict=False)
    cell(change, scope)
    assert_same(compiled(1.5), scope["f"](1.5), strict=False)
    assert not np.array_equal(before, compiled(1.5))


@pytest.mark.parametrize(
    "owner, name, replacement",
    [(np, "tanh", np.cos), (np, "pi", 3.0), (math, "erf", lambda x: -x), (builtins, "GAIN", 4)],
)
def test_a_patched_library(owner, name, replacement):
    def f(x):
        return np.tanh(x) * np.pi + math.erf(x) * GAIN  # noqa: F821

    with mock.patch.object(builtins, "GAIN", 2, create=True):
        check(f, 0.5)
        with mock.patch.object(owner, name, replacement):
            check(f, 0.5)
        check(f, 0.5)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "expression, problem",
    [
        ("np.ma.masked_invalid([1.0, np.nan]).sum()", "MaskedArray"),
        ("np.ma.array(np.ones(2), mask=[0, 1])", "MaskedArray"),
        ("np.ma.masked", "MaskedConstant"),
        ("np.asmatrix(np.eye(2))", "matrix"),
        ("np.r_['r', 1.0, 2.0]", "matrix"),
        ("matlib.randn(2)[0, 0]", "randn is not supported"),
    ],
)
def test_what_numpy_makes_must_be_a_plain_array_and_repeatable(expression, problem):
    scope = cell(f"from numpy import matlib\nf = lambda x: x * {expression}")
    with pytest.raises(lg.CompileError, match=problem):
        lg.jit(scope["f"])(2.0)
