"""Output appears once for each forward execution, and changes no value or derivative."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same
from helpers.output import printed
from helpers.processes import run, script

X = np.linspace(0.1, 0.8, 40)


def quiet(*_):
    pass


def relaxing(show):
    def relax(x):
        for i in range(12):
            for _ in range(i % 3):
                x = np.sin(x) + 0.1 * x
                show(i, f"{x.sum():.6f}")
        return np.sum(x**3)

    return relax


def layered(show):
    @lg.checkpoint
    def layer(x, i):
        show(i, f"{x[0]:.6f}")
        return np.tanh(x) * x

    return lambda x: np.sum(layer(layer(x, 0) + 1, 1))


def newton(show):
    """It starts at the solution of its first call, so the derivative needs further steps."""

    def solve(x):
        a, root, steps = x[0], 1.0, 0
        while abs(root**2 - 10 * a) > 1e-6:
            root, steps = 0.5 * (root + 10 * a / root), steps + 1
            show(steps, f"{root:.6f}")
        for _ in range(60):
            step = 0.25 * (root**3 - 10 * a)
            root -= step
            if abs(step) < 1e-6:
                show("converged")
                break
            show("going on")
        for _ in range(8):
            show("perhaps idle")
            if abs(root**2 - 10 * a) > 1e-6:
                root = 0.5 * (root + 10 * a / root)
        show("took", steps)
        return root

    return solve


def settling(show):
    def step(state, x):
        show("step")
        return 0.5 * np.cos(state) + x

    return lambda x: np.sum(lg.fixed_point(step, np.zeros_like(x), x, tol=1e-9))


def kinked(show):
    def run(x):
        d = x[0] - 0.1
        if d > 0:
            show("right")
            y = d
        else:
            show("left")
            y = -d
        return y * y + d

    return run


def saturating(show):
    """The plain gradient is NaN, so the call runs again."""

    def run(x):
        show("once")
        return np.sum(np.where(x > 0.5, np.sqrt(x - 0.5), 0.0))

    return run


def second(inner, **options):
    return lambda f: lg.grad(lambda x: np.sum(inner(f, **options)(x) ** 2))


def pulled(f):
    def run(x):
        value, pullback = lg.vjp(f, x)
        return value, pullback(1.0), pullback(2.0)

    return run


def forward(f):
    return lambda x: lg.jvp(f, (x,), (np.ones_like(x),))


def budgeted(f):
    return lg.grad(f, memory=3000)


CASES = [
    (relaxing, lg.grad),
    (relaxing, budgeted),
    (layered, lg.grad),
    (newton, lg.grad),
    (kinked, lg.hessian),
    (saturating, lg.grad),
    *(
        pytest.param(*case, marks=pytest.mark.slow)
        for case in [
            (relaxing, pulled),
            (relaxing, lambda f: lg.jit(pulled(f))),
            (relaxing, lg.jacobian),
            (relaxing, second(lg.grad, memory=20000)),
            (relaxing, lambda f: forward(lg.grad(f, memory=20000))),
            (relaxing, lambda f: lambda x: lg.taylor(f, x, order=5)),
            (layered, second(lg.grad)),
            (newton, forward),
            (newton, budgeted),
            (settling, lg.grad),
        ]
    ),
]


@pytest.mark.parametrize(("program", "transform"), CASES)
def test_a_derivative_prints_what_the_function_prints(program, transform):
    with np.errstate(all="ignore"):
        _, expected = printed(program(print), X)
    found, shown = printed(transform(program(print)), X)
    assert shown == expected != ""
    assert_same(found, transform(program(quiet))(X))


def test_a_batch_prints_as_a_loop_over_it():
    def run(x):
        print("start")
        print(x.sum(), "end")
        return x * 2

    xs = np.arange(6.0).reshape(3, 2)
    assert printed(lg.vmap(run), xs)[1] == printed(lambda: [run(x) for x in xs])[1]


@pytest.mark.slow
def test_the_backward_pass_of_pytorch_is_silent():
    torch = pytest.importorskip("torch")
    operation, x = lg.to_torch(relaxing(print)), torch.tensor(X, requires_grad=True)
    assert printed(lambda: operation(x).backward())[1] == printed(relaxing(print), X)[1]


def test_a_pullback_prints_its_cotangent():
    @lg.custom_vjp
    def probe(x):
        return x

    def backward(_, cotangent):
        print("cotangent", cotangent)
        return (cotangent,)

    probe.defvjp(lambda x: (x, None), backward)
    assert printed(lg.grad(lambda x: 3 * probe(x)), 1.0) == (3.0, "cotangent 3.0\n")


def test_a_call_that_must_broadcast_after_all_goes_on_where_it_was():
    def run(x, n):
        print("before")
        y = x[:n] + x
        print("after")
        return y

    assert printed(lg.jit(run), np.ones(3), 1)[1] == "before\nafter\n"


def test_a_profile_and_the_default_budget_print_once(monkeypatch):
    def run(x, n):
        for i in range(n):
            x = np.sin(x)
            if i % 500 == 0:
                print(i)
        return x.sum()

    monkeypatch.setenv("LOOPGRAD_MEMORY", "256KiB")
    assert printed(lg.grad(run), np.ones(500), 1200)[1] == "0\n500\n1000\n"
    assert printed(lg.jit(run).profile, np.ones(500), 1200)[1] == "0\n500\n1000\n"


@pytest.mark.slow
def test_code_from_the_cache_prints_and_calls_back(tmp_path):
    code = """
        import sys
        import loopgrad as lg

        def f(x):
            print("x is", x)
            return lg.pure_callback(lambda v: v * float(sys.argv[1]), x, x)

        print(lg.jit(f)(1.5), "loopgrad.driver.pipeline" in sys.modules)
    """
    command = script(tmp_path, code)
    shown = [run([*command, factor], LOOPGRAD_CACHE_DIR=str(tmp_path)) for factor in "24"]
    assert shown == ["x is 1.5 3.0 True".split(), "x is 1.5 6.0 False".split()]
