"""One compile serves all values of an extent that changes, with the results of fixed code."""

import logging
import pickle
import re

import numpy as np
import pytest
from scipy import signal, sparse
from scipy.sparse.linalg import spsolve

import loopgrad as lg
from helpers.oracle import assert_same, check_gradient, normal
from loopgrad.driver import compiler


@pytest.fixture
def compiles(monkeypatch):
    """The specializations that are made, in order."""
    made, specialize = [], compiler.specialize
    monkeypatch.setattr(
        compiler, "specialize", lambda *args: made.append(specialize(*args)) or made[-1]
    )
    return made


@pytest.fixture
def fallbacks(caplog):
    caplog.set_level(logging.INFO, "loopgrad")
    return lambda: [x for x in caplog.messages if x.startswith("Specializing")]


def agree(function, calls, **options):
    compiled = lg.jit(function, **options)
    for args in calls:
        assert_same(compiled(*args), function(*args))
    return compiled


def vectors(*lengths):
    return [(normal(n),) for n in lengths]


def test_complex_arrays_have_run_time_extents_too(compiles):
    def mix(z, x):
        for _ in range(2):
            z = z * z[::-1] + x
        return z, z[1:].real

    agree(mix, [(normal(n) + 1j, normal(n)) for n in (20, 30, 41, 57)])
    assert len(compiles) == 2


def test_the_second_length_serves_all_others(compiles):
    def summary(x):
        n = len(x)
        return x[1:] - x[:-1], np.std(x) / np.sqrt(n), x[n // 2], x.shape, x[::-1] * n

    agree(summary, vectors(30, 31, 2, 7, 1000, 30, 100_003))
    assert len(compiles) == 2


def test_the_first_shape_keeps_its_own_code(compiles):
    compiled = agree(lambda x: np.sum(x * x), vectors(30, 31, 30))
    assert compiled._latest is compiles[0]


def test_a_gradient_through_a_loop_over_the_data(compiles):
    def likelihood(p, y):
        level, total = 1.0, 0.0
        for t in range(len(y)):
            level = p[0] + p[1] * y[t] ** 2 + p[2] * level
            total += np.log(level) + y[t] ** 2 / level
        return total / len(y)

    p = np.array([0.1, 0.2, 0.5])
    fixed, general = (lg.grad(likelihood, (0, 1), dynamic=x) for x in (False, None))
    expected = fixed(p, normal(5))
    for n in 40, 41, 300:
        general(p, normal(n))
    assert_same(general(p, normal(5)), expected)
    assert len(compiles) == 3


def test_extents_of_0_and_1_broadcast_as_in_numpy():
    lengths = [(5, 5), (6, 6), (1, 6), (6, 1), (0, 0), (1, 0), (1, 1), (9, 9)]
    agree(lambda x, y: np.squeeze(x + y), [(normal(m), normal(n, seed=1)) for m, n in lengths])


def test_extents_that_were_equal_by_chance_part(compiles):
    lengths = [(20, 20), (21, 21), (22, 25), (30, 17), (40, 40)]
    calls = [(normal(m), normal(n, seed=1)) for m, n in lengths]
    agree(lambda x, y: np.abs(x[:, None] - y).min(axis=1), calls)
    assert len(compiles) == 3


def test_errors_are_those_of_fixed_code():
    def product(x, y):
        return x * y + x[25]

    general = agree(product, [(normal(n), normal(n, seed=1)) for n in (30, 31)])
    for m, n in (30, 32), (20, 20):
        errors = []
        for each in general, lg.jit(product, dynamic=False):
            with pytest.raises((lg.CompileError, IndexError)) as caught:
                each(normal(m), normal(n, seed=1))
            errors.append((caught.type, str(caught.value)))
        assert errors[0] == errors[1]


def test_an_extent_stays_an_unbounded_integer():
    agree(lambda x: x * (len(x) ** 15 % 7), vectors(3, 4, 100, 5))


def test_a_type_that_an_extent_decides_is_kept(fallbacks):
    def scaled(x):
        if len(x) > 10 and x.size < 100:
            return x.astype(np.float32)
        return x

    agree(scaled, vectors(5, 6, 20))
    assert "type depends on an extent" in fallbacks()[0]


def test_a_function_that_needs_a_fixed_extent_gets_it(fallbacks):
    agree(lambda x: {k: x[k] for k in range(len(x))}, vectors(2, 3, 4))
    (message,) = fallbacks()  # It is tried only once.
    assert "it needs a fixed extent" in message
    assert f"{__file__}:" in message


def test_a_short_inner_axis_stays_fixed(compiles, fallbacks):
    shapes = [(50, 3), (60, 2), (70, 2), (80, 3), (90, 3)]
    agree(lambda x: np.linalg.norm(x, axis=1), [(normal(*shape),) for shape in shapes])
    assert len(compiles) == 3
    assert "axis 1 of the argument `x` is shorter than 16" in fallbacks()[0]


def test_a_short_state_of_a_loop_stays_fixed(compiles):
    def relax(x):
        for _ in range(10):
            x = np.tanh(x)
        return x

    agree(relax, vectors(3, 4, 20, 5, 50))
    assert [bool(each.generality.symbolic) for each in compiles] == [False, False, True, False]


def test_long_arrays_are_spared_a_branch_for_short_ones(compiles):
    agree(lambda x: np.convolve(x, np.ones(5), "same"), vectors(30, 31, 99, 3, 9, 40))
    assert len(compiles) == 3


def test_an_integer_that_gives_an_extent(compiles):
    agree(lambda a, n: np.sum(np.sin(a * np.linspace(0, 1, n))), [(2.0, n) for n in range(20, 25)])
    assert len(compiles) == 2


def test_a_batch_of_complex_signals_of_one_length(compiles):
    calls = [(normal(n, 8) + 1j * normal(n, 8, seed=1),) for n in (20, 21, 22)]
    agree(lambda z: np.fft.fft(z * z), calls, dynamic=True)
    assert len(compiles) == 1


def test_transforms_and_convolutions_of_changing_length(compiles):
    def smooth(x):
        return np.fft.irfft(np.fft.rfft(x), len(x)) + signal.fftconvolve(x, x[:9], "same")

    agree(smooth, vectors(40, 41, 50, 67))
    assert len(compiles) == 2


def test_short_rows_and_long_ones_have_plans_of_their_own(compiles):
    def mix(x, w):
        weights = np.exp(x - x.max(1, keepdims=True))
        return np.sum(weights / weights.sum(1, keepdims=True) * x), w.T @ w, x @ w

    calls = [(normal(100, n), normal(n, n)) for n in (17, 64, 65, 130)]
    compiled = agree(mix, calls, dynamic={"x": {1: "n"}, "w": {0: "n", 1: "n"}})
    assert len(compiles) == 1
    assert "scf.if" in compiled.lower(*calls[0]).text("scheduled")


def random_matrix(n):
    places = np.random.default_rng(n).integers(0, n, (2, 3 * n))
    return sparse.csr_array((normal(3 * n), places), (n, n))


def test_a_sparse_argument_of_changing_shape(compiles):
    def residual(a, x):
        return a @ x + a.T.diagonal(1).sum(), a.multiply(x[:, None]).sum(0), (a - a.T).toarray()

    agree(residual, [(random_matrix(n), normal(n)) for n in (20, 25, 30, 45)])
    assert len(compiles) == 2


@pytest.mark.slow
def test_sparse_matrices_that_are_built_for_each_size(compiles):
    def plate(k):
        n, free = len(k), np.arange(1, len(k) ** 2)
        steps = sparse.diags([-1.0, 1.0], [-1, 0], shape=(n + 1, n)).tocsr()
        line = steps.T @ sparse.diags(1 + np.append(k, 1.0) ** 2) @ steps + sparse.eye(n)
        stiffness = sparse.kronsum(line, line, format="csr")
        return spsolve(stiffness[free][:, free], np.ones(n * n - 1)).mean()

    slope = lg.value_and_grad(plate)
    for (k,) in vectors(16, 17, 18, 20):
        value, gradient = slope(k)
        change = (plate(k * (1 + 1e-6)) - plate(k * (1 - 1e-6))) / 2e-6
        assert_same([value, gradient @ k], [plate(k), change], rtol=1e-6)
    assert len(compiles) == 2


@pytest.mark.parametrize(("dynamic", "count"), [(None, 3), (True, 1)])
def test_a_sparse_product_in_a_loop_is_for_all_sizes_only_on_request(compiles, dynamic, count):
    def walk(a, x):
        for _ in range(20):
            x = np.tanh(a @ x)
        return x

    agree(walk, [(random_matrix(n), normal(n)) for n in (20, 21, 30)], dynamic=dynamic)
    assert len(compiles) == count


def test_a_global_and_a_written_argument(compiles):
    data = {}

    def accumulate(out):
        out[1:] += data["x"][:-1]

    compiled = lg.jit(accumulate)
    for n in 20, 21, 100_000:
        data["x"], ours, theirs = normal(n), np.ones(n), np.ones(n)
        compiled(ours), accumulate(theirs)
        assert_same(ours, theirs)
    assert len(compiles) == 2


def test_writes_happen_in_place_and_are_undone():
    def update(table, whole, row):
        for i in range(1, len(table)):
            table[i] += table[i - 1]
        whole[:] = table[:, 0]
        table[-1, 0] = table[row, 1]

    compiled = lg.jit(update, dynamic={"table": 0, "whole": 0})
    assert "sched.journal" in compiled.lower(normal(9, 2), normal(9), 1).text("scheduled")
    for n in 9, 5000:
        ours, theirs = ([normal(n, 2), normal(n)] for _ in range(2))
        compiled(*ours, 1), update(*theirs, 1)
        with pytest.raises(IndexError):
            compiled(*ours, n)
        assert_same(ours, theirs)


def test_long_sums_and_products_of_any_length():
    def moments(x, w):
        return np.sum(x), x.max(axis=0), x.T @ x, np.tanh(x @ w)

    compiled, w = lg.jit(moments, dynamic={"x": 0}), normal(24, 40, dtype=np.float32)
    for n in 2, 777, 100_001:
        x = 1 + normal(n, 24, dtype=np.float32)
        found = compiled(x, w)
        assert_same(found, moments(x.astype(float), w), strict=False, rtol=1e-5)


def test_a_scalar_loop_that_is_longer_than_a_poll():
    def running(x):
        for i in range(1, len(x)):
            x[i] += x[i - 1]

    x = np.ones(3_000_001, np.int64)
    lg.jit(running, dynamic=True)(x)
    assert_same(x, np.arange(1, len(x) + 1))


def test_a_recurrent_layer_batches_its_products():
    def loss(weights, xs):
        h = np.zeros(16)
        for x in xs:
            h = np.tanh(weights[0] @ h + weights[1] @ x)
        return np.sum(h * h)

    weights = normal(16, 16) / 4, normal(16, 16, seed=1) / 4
    general, fixed = (lg.grad(loss, (0, 1), dynamic=x) for x in ({"xs": 0}, False))
    assert_same(general(weights, normal(9, 16)), fixed(weights, normal(9, 16)))
    text = general.lower(weights, normal(9, 16)).text("scheduled")
    assert "IndexError" not in text
    assert not re.search(r"scf.for.*iter_args.*memref<16x16xf64>", text)


def test_a_loop_may_change_the_extent_of_what_it_carries():
    def shrink(x, y):
        for _ in range(3):
            x, y = y[1:] * x[0], np.sin(x)
        return np.sum(x) * np.sum(y) + len(x)

    for n in 20, 25:
        found = lg.value_and_grad(shrink, dynamic=True)(normal(n), normal(n, seed=1))
        assert_same(found[0], shrink(normal(n), normal(n, seed=1)))


def test_every_derivative_and_a_budget():
    def diffuse(u):
        u = u.copy()
        for _ in range(50):
            u[1:-1] += 0.1 * np.sin(u[2:] - 2 * u[1:-1] + u[:-2])
        return np.sum(u**3)

    for n in 20, 24:
        x = normal(n)
        gradient = check_gradient(diffuse, x)
        assert_same(lg.vjp(diffuse, x)[1](1.0)[0], gradient)
    assert_same(lg.grad(diffuse, memory="4KiB", dynamic=True)(x), gradient)
    found = lg.hessian(diffuse, dynamic=True)(x)
    step = 1e-6 * np.eye(n)[3]
    slope = (lg.vjp(diffuse, x + step)[1](1.0)[0] - lg.vjp(diffuse, x - step)[1](1.0)[0]) / 2e-6
    assert_same(found[3], slope, rtol=1e-6)


@pytest.mark.usefixtures("empty_store")
@pytest.mark.parametrize("gap", [2, 77])
def test_a_pinned_plan_is_still_used(compiles, gap):
    def smooth(x):
        return x[gap:] + x[:-gap]

    compiled = agree(smooth, vectors(300, 400))
    (kernel,) = lg.kernels(compiled, normal(500))
    lg.pin(kernel, kernel.plan)
    compiles.clear()
    agree(smooth, vectors(700, 500))
    assert [each.generality.symbolic for each in compiles] == [0]


@pytest.mark.parametrize("dynamic", [True, "x", 1, ["x"], {"x": 0}, {1: {-2: "batch"}}])
def test_a_declaration_spares_the_first_compile(compiles, dynamic):
    def layer(w, x):
        return np.tanh(x @ w)

    compiled = lg.jit(layer, dynamic=dynamic)
    w = normal(6, 5)
    for n in 4, 9, 100:
        assert_same(compiled(w, normal(n, 6)), layer(w, normal(n, 6)))
    assert len(compiles) == 1


def cube(x):
    return np.sum(x**3)


def test_a_declaration_is_inherited_and_pickled():
    gradient = pickle.loads(pickle.dumps(lg.grad(lg.jit(cube, dynamic="x"))))
    assert "tensor<?xf64>" in gradient.lower(np.ones(3)).text()
    assert "tensor<?xf64>" in lg.jit(cube, dynamic=0).lower(x=np.ones(3)).text()


def test_false_keeps_every_shape_fixed(compiles):
    agree(cube, vectors(20, 21, 22), dynamic=False)
    assert len(compiles) == 3


@pytest.mark.parametrize("dynamic", ["y", 1.5, {"x": "n"}, {"x": {"n": 0}}, -1, 1])
def test_a_bad_declaration_is_refused(dynamic):
    with pytest.raises(TypeError, match="`dynamic`"):
        lg.jit(cube, dynamic=dynamic)


def test_a_call_must_keep_to_the_declaration():
    with pytest.raises(TypeError, match="the axis 1, which the argument `x` lacks"):
        lg.jit(cube, dynamic={"x": 1})(normal(3))
    with pytest.raises(TypeError, match="another extent `n`"):
        lg.jit(np.outer, dynamic={0: {0: "n"}, 1: {0: "n"}})(normal(3), normal(4))


def test_an_accelerator_takes_a_declaration(accelerator, compiles):
    calls = [(normal(n, dtype=np.float32),) for n in (20, 33)]
    agree(cube, calls, dynamic=True, target=accelerator)
    assert len(compiles) == 1


def misfit(w, x, y):
    return np.sum((w[0] * x + w[1] - y) ** 2)


def test_an_artifact_takes_every_size(tmp_path):
    w = np.array([2.0, 1.0])
    lg.grad(misfit, dynamic=True).export(tmp_path / "a", w, normal(9), normal(9, seed=1))
    loaded = lg.runtime.load(tmp_path / "a")
    for m, n in (9, 9), (100, 100), (1, 5), (5, 1), (1, 1), (0, 0):
        x, y = normal(m), normal(n, seed=1)
        errors = 2 * (w[0] * x + w[1] - y)
        assert_same(loaded(w, x, y), np.array([np.sum(errors * x), np.sum(errors)]))
    with pytest.raises(ValueError, match="could not be broadcast"):
        loaded(w, normal(3), normal(4))


def test_an_artifact_checks_what_was_declared(tmp_path):
    w, rows = np.array([2.0, 1.0]), {0: "n"}
    lg.jit(misfit).export(tmp_path / "a", w, normal(9), normal(9), dynamic={"x": rows, "y": rows})
    loaded = lg.runtime.load(tmp_path / "a")
    assert_same(loaded(w, normal(4), normal(4, seed=1)), misfit(w, normal(4), normal(4, seed=1)))
    with pytest.raises(TypeError, match="must be equal"):
        loaded(w, normal(4), normal(5))
    with pytest.raises(TypeError, match=r"float64\[2\]"):
        loaded(normal(3), normal(4), normal(4))
    with pytest.raises(TypeError, match=r"float64\[\?\]"):
        loaded(w, normal(4, 1), normal(4))


def test_an_artifact_is_never_silently_fixed(tmp_path):
    compiled = lg.jit(lambda x: {k: x[k] for k in range(len(x))}, dynamic=True)
    with pytest.raises(lg.CompileError, match="run-time"):
        compiled.export(tmp_path / "a", normal(3))
