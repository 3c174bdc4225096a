"""`lg.pure_callback`."""

import functools
import math

import numpy as np
import pytest

import loopgrad as lg
from helpers.frontend_checks import refused
from helpers.oracle import assert_same, check, check_gradient, normal
from helpers.processes import run, script

SCALAR = lg.ShapeDtypeStruct((), np.float64)
without_source = eval("lambda x: x + 1")


def summary(tree, *, kind):
    x, n = tree["x"], tree["n"]
    x[0] = 7.0  # It has a copy.
    return {"sorted": np.sort(x)[:n], "parts": (x.astype(kind), None, x * 1j, len(str(n)))}


def test_trees_pass_in_both_directions():
    def run(x, n):
        like = lg.ShapeDtypeStruct
        parts = like(x.shape, "uint8"), None, like(x.shape, complex), 0
        results = {"sorted": like((n,), x.dtype), "parts": parts}
        return lg.pure_callback(summary, results, {"x": x, "n": n}, kind=np.uint8), x

    check(run, np.array([3.0, 200, 1]), 2)


class Model:
    def __init__(self):
        self.scale = np.array(2.0)

    def __call__(self, x):
        return float(f"{self.scale * x}")

    def method(self, x):
        return self(x) + 1


def test_any_callable_can_be_called():
    offset, compiled, slope = np.array(0.5), lg.jit(lambda x: x * x), lg.grad(lambda x: x**3)

    def run(x, model):
        factor = x * 3

        def local(v, power=x, *, depth=2):
            return local(v, depth=depth - 1) if depth else v**power * factor + offset

        found = [
            lg.pure_callback(function, SCALAR, x)
            for function in (
                *(math.lgamma, without_source, compiled, slope, local, model),
                *(functools.partial(math.fmod, factor), lambda v: compiled(v) + model(v)),
            )
        ]
        for _ in range(3):
            found[0] += lg.pure_callback(model.method, x, x)
            model.scale += 1
        return found

    ours, theirs = Model(), Model()
    assert_same(lg.jit(run)(1.5, ours), run(1.5, theirs))
    assert ours.scale == theirs.scale == 5


def test_a_callback_sees_its_closure_as_it_is_at_each_call():
    calls = []

    def scaled(factor):
        return lg.jit(lambda x: lg.pure_callback(lambda v: calls.append(v) or v * factor, x, x))

    assert [scaled(factor)(2.0) for factor in (3, 4)] == [6, 8]
    assert calls == [2, 2]


@lg.custom_jvp
def sine(x):
    return lg.pure_callback(lambda v: np.sin(v), x, x)


sine.defjvps(lambda tangent, _, x: tangent * sine(x + np.pi / 2))


def chain(x, n=6):
    for _ in range(n):
        x = sine(x) * 1.5
    return np.sum(x)


def test_a_custom_rule_gives_every_derivative():
    x = normal(20)
    gradient = check_gradient(chain, x)
    assert_same(lg.grad(chain, memory=1200)(x), gradient)
    assert_same(lg.vmap(lg.grad(lg.grad(sine)))(x), -np.sin(x))


def test_a_derivative_needs_a_rule():
    def run(x):
        return lg.pure_callback(math.erf, x, x)  # here

    refused(run, 1.0, match="has no derivative", transform=lg.grad)
    assert lg.grad(lambda x: x * run(lg.stop_gradient(x)))(1.0) == math.erf(1)


@pytest.mark.parametrize(
    ("method", "shapes"),
    [
        (None, [((3,), ())] * 4),
        ("expand_dims", [((4, 3), (1,))]),
        ("broadcast_all", [((4, 3), (4,))]),
    ],
)
def test_vmap_methods(method, shapes):
    seen = []

    def callback(x, y):
        seen.append((np.shape(x), np.shape(y)))
        return x * np.asarray(y)[..., None], x.sum(-1)

    def run(x, y):
        return lg.pure_callback(callback, (x, y), x, y, vmap_method=method)

    xs = normal(4, 3)
    assert_same(lg.vmap(run, in_axes=(0, None))(xs, np.float64(2)), (xs * 2, xs.sum(1)))
    assert seen == shapes


class Unusual(Exception):
    def __init__(self, code, reason):
        self.code = code


def test_an_exception_passes_through_and_nothing_is_written():
    def fail(x):
        raise Unusual(float(x[0]), "why")

    def run(x):
        x[0] = 5.0
        return lg.pure_callback(fail, x, x)

    x = np.zeros(3)
    with pytest.raises(Unusual) as caught:
        lg.jit(run)(x)
    assert (caught.value.code, x[0]) == (5, 0)
    assert "lg.pure_callback(fail" in caught.value.__notes__[0]


def test_a_call_whose_exception_would_matter_is_not_left_out():
    def validates(x):
        lg.pure_callback(math.sqrt, None, x)
        return x

    def catches(x):
        try:
            lg.pure_callback(math.sqrt, x, x)
        except ValueError:
            return 0.0
        return x

    for function in (validates, catches):
        with pytest.raises(ValueError, match=r"math domain error|expected a nonnegative"):
            lg.jit(function)(-1.0)
    with pytest.raises(ValueError, match="A `try` in compiled code cannot catch this"):
        lg.jit(catches)(-1.0)


WRONG = [
    (lambda x: x[:1], ValueError, r"returned shape \(1,\), but .* says \(2,\)"),
    (lambda x: x.astype(np.float32), TypeError, "returned float32, but .* says float64"),
    (lambda x: None, TypeError, "returned NoneType"),
]


@pytest.mark.parametrize("wrap", [lg.jit, lambda f: f])
def test_a_result_must_be_as_declared(wrap):
    for callback, error, message in WRONG:
        with pytest.raises(error, match=message):
            wrap(lambda x, f: lg.pure_callback(f, x, x))(np.ones(2), callback)
    with pytest.raises(TypeError, match=r"returned one ndarray, but .* has 2 results"):
        wrap(lambda x: lg.pure_callback(np.sin, (x, x), x))(np.ones(2))
    with pytest.raises((TypeError, lg.CompileError), match="must have a `shape` and a `dtype`"):
        wrap(lambda x: lg.pure_callback(np.sin, "float", x))(np.ones(2))
    with pytest.raises((ValueError, lg.CompileError), match="vmap_method must be"):
        wrap(lambda x: lg.pure_callback(np.sin, x, x, vmap_method="all"))(np.ones(2))


def test_an_export_is_refused(tmp_path):
    def run(x):
        return lg.pure_callback(math.erf, x, x)  # here

    def export(function):
        return lambda x: lg.jit(function).export(tmp_path / "a.lg", x)

    refused(run, 1.0, match="an artifact cannot hold", transform=export)


@pytest.mark.slow
def test_an_accelerator_calls_back(accelerator):
    x = normal(20, dtype=np.float32)
    assert_same(lg.grad(chain, target=accelerator)(x), lg.grad(chain)(x))


@pytest.mark.slow
def test_python_can_exit_while_a_daemon_is_in_a_callback(tmp_path):
    code = """
        import threading, time
        import loopgrad as lg

        def pause(x):
            started.set()
            time.sleep(0.001)
            return x

        def forever(x):
            while x > 0:
                x = lg.pure_callback(pause, x, x)
            return x

        started = threading.Event()
        threading.Thread(target=lg.jit(forever), args=(1.0,), daemon=True).start()
        started.wait()
        print("started")
    """
    assert run(script(tmp_path, code)) == ["started"]


@pytest.mark.slow
def test_the_struct_of_jax_is_refused_with_ours_as_the_hint():
    struct = pytest.importorskip("jax").ShapeDtypeStruct
    with pytest.raises(lg.CompileError, match=r"Hint: use `lg\.ShapeDtypeStruct"):
        lg.jit(lambda x: lg.pure_callback(np.sin, struct(x.shape, x.dtype), x))(np.ones(2))
