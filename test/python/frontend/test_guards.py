"""A compiled function follows what it reads from outside."""

import ast
import dataclasses
import enum
import functools
import linecache
import subprocess
import sys
import types

import numpy as np
import pytest

import loopgrad as lg
from frontend_checks import cell, refused
from oracle import assert_same, check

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


def test_edited_source_is_refused(tmp_path):
    path, scope = tmp_path / "edited.py", {}
    path.write_text("def f(x):\n    return x + 2\n")
    exec(compile("def f(x):\n    return x + 1\n", str(path), "exec"), scope)
    with pytest.raises(lg.CompileError, match="changed after it was loaded"):
        lg.jit(scope["f"])(1.0)
