"""Attention and all-pairs programs never store their large intermediates."""

import math
import re

import numpy as np
import pytest

import loopgrad as lg
from helpers import tiled_programs as programs
from helpers.oracle import assert_same, check, normal

KIND = "tile-reductions"


@pytest.fixture
def force(monkeypatch):
    """Tiles of 4 rows unless others are asked for, however small the arrays are."""

    def use(knobs):
        monkeypatch.setenv("LOOPGRAD_CHOICES", f"{KIND}: {knobs}")

    use("4,1")
    return use


def heads(n=40, dtype=np.float64, count=4, width=3):
    return [normal(count, n, width, seed=k, dtype=dtype) for k in range(3)]


def points(n=23, m=20):
    return [normal(n, 3), normal(m, 3, seed=1), normal(n, seed=2)]


def loss_of(function):
    return lambda *args: np.sum(function(*args) ** 2)


def gradient_of(function, **options):
    return lg.grad(loss_of(function), (0, 1, 2), **options)


def scheduled(function, *args):
    return lg.jit(function, target="avx2").lower(*args).text("scheduled")


def largest_array(text):
    shapes = re.findall(r"memref<((?:\d+x)+)", text)
    return max(math.prod(map(int, shape.split("x")[:-1])) for shape in shapes)


def check_value_and_gradient(function, args):
    directions = [normal(*x.shape, seed=9) for x in args]

    def moved(step):
        return loss_of(function)(*(x + step * d for x, d in zip(args, directions, strict=True)))

    value, gradient = lg.value_and_grad(loss_of(function), (0, 1, 2))(*args)
    slope = sum(np.sum(g * d) for g, d in zip(gradient, directions, strict=True))
    np.testing.assert_allclose(value, moved(0), rtol=1e-11)
    np.testing.assert_allclose(slope, (moved(1e-6) - moved(-1e-6)) / 2e-6, rtol=1e-6)


def like_untiled(force, make, *args):
    """`make()` gives a function, which each setting compiles anew."""
    found = lg.jit(make())(*args)
    force("none")
    assert_same(found, lg.jit(make())(*args), rtol=1e-9)


@pytest.mark.parametrize("function", programs.MASKED)
def test_attention_stores_no_scores_and_skips_columns(function):
    text = scheduled(function, *heads(2048, np.float32, width=32))
    assert largest_array(text) <= 2048 * 2048 // 4
    assert "scf.while" in text


@pytest.mark.parametrize("function", programs.PAIRS)
def test_no_pairs_are_stored_for_a_gradient(function):
    assert largest_array(scheduled(gradient_of(function), *points(3000, 2000))) < 3000 * 2000 // 8


def test_small_and_stored_intermediates_are_left_alone():
    def with_weights(q, k, v):
        weights = programs.softmax(programs.scores(q, k))
        return weights @ v, weights

    assert "scf.for" not in scheduled(programs.triangle, *heads(128))
    assert "scf.for" not in scheduled(with_weights, *heads(2048))


@pytest.mark.slow
def test_values_and_gradients(force, sample_size):
    every = [*programs.MASKED, programs.unmasked, *programs.PAIRS]
    some = [programs.compared_positions, programs.filaments, programs.chamfer, programs.sinkhorn]
    for knobs in sample_size(["4,1"], ["4,1", "8,0"]):
        force(knobs)
        for function in sample_size(some, every):
            check_value_and_gradient(function, points() if function in programs.PAIRS else heads())


@pytest.mark.slow
@pytest.mark.parametrize("function", [programs.sliding_window, programs.merged_heads])
def test_a_last_block_may_be_shorter(force, function):
    force("8,0")
    check(function, *heads(43))


@pytest.mark.parametrize("function", [programs.triangle, programs.added_infinities])
def test_hidden_values_that_are_not_finite_count_as_in_numpy(force, function):
    for k, number in [(2, 0), (2, np.nan), (2, np.inf), (1, np.nan), (1, np.inf), (1, 1e308)]:
        args = heads()
        args[k][1, -1, 0] = number
        check(function, *args)


@pytest.mark.slow
def test_a_hidden_score_may_outweigh_its_penalty(force):
    q, k, v = heads()
    k[0, -1] *= 1e12
    check(programs.added_penalty, q, k, v)


@pytest.mark.parametrize("hidden", [None, -np.inf, -1e9])
def test_given_masks_and_rows_that_see_nothing(force, hidden):
    force("4,0")
    blind = np.tri(40, dtype=bool)
    blind[5] = False
    for shown in (np.tri(40) > 0, np.tri(40).T > 0, blind, normal(40, 40) > -1, np.eye(40) > 1):
        mask = shown if hidden is None else np.where(shown, 0, hidden)
        check(programs.given_mask, *heads(), mask, rtol=1e-6)


@pytest.mark.slow
def test_hidden_columns_are_not_computed(force):
    def flops(*args):
        kernels = lg.jit(programs.given_mask, target="avx2").profile(*args).kernels
        return max(kernel.flops for kernel in kernels)

    force("16,0")
    args = heads(256, width=16)
    assert flops(*args, np.tri(256) > 0) < 0.6 * flops(*args, np.ones((256, 256), bool))


def test_an_extremum_meets_the_same_bits_that_it_came_from(force):
    def at_the_top(a, b):
        s = a @ b.T
        return (s == s.max()).sum(), (s == s.max(0)).sum(1), (s == s.max(1)[:, None]).sum(0)

    check(at_the_top, normal(64, 19, dtype=np.float32), normal(48, 19, dtype=np.float32, seed=1))


def test_nearest_neighbours_store_no_distances(force):
    def nearest(x, y):
        return ((x[:, None] - y) ** 2).sum(-1).argmin(1)

    x, y = np.round(normal(40, 2)), np.round(normal(130, 2, seed=1))
    x[7] = np.nan
    check(nearest, x, y)
    assert largest_array(scheduled(nearest, x, y)) < 40 * 130


def test_ties_in_different_blocks_share_a_derivative_evenly(force):
    x = np.array([2.0, 2, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0])
    found = lg.grad(lambda x: np.exp(x[:, None] + np.ones(16)).max())(x)
    np.testing.assert_allclose(found, (x == 2) * np.exp(3) / 3)


@pytest.mark.slow
def test_a_long_reduced_axis_is_tiled_too(force):
    def weights(x, y):
        return programs.softmax(-((x[:, None] - y) ** 2).sum(-1)) @ y

    args = normal(64, 1), normal(200_000, 1, seed=1)
    assert largest_array(scheduled(weights, *args)) <= 200_000
    check(weights, *args)


def test_running_sums_of_float32_keep_their_digits(force):
    x = np.full(4096, 0.1, np.float32)

    def sums(x):
        terms = np.sqrt(x[:, None] * x[:64])
        return terms.sum(0), terms.sum(1)

    np.testing.assert_allclose(lg.jit(sums)(x)[0], 4096 * float(x[0]), rtol=3e-7)


@pytest.mark.slow
def test_a_slice_of_run_time_length_keeps_its_rows(force):
    def sums(x, y, count):
        pairs = np.exp(x[:, None] * y)
        first = pairs[:count].sum(1)
        x[0] = 5.0
        return first, pairs.sum(1), pairs[:count].max(1)

    x, y = normal(21), normal(19, seed=1)
    assert_same(lg.jit(sums, dynamic=["x", "y"])(x.copy(), y, 9), sums(x, y, 9))


def second_order():
    return lambda x, y, w: lg.grad(lambda x: np.sum(gradient_of(programs.forces)(x, y, w)[2] ** 2))(
        x
    )


def forward_over_reverse():
    return lambda x, y, w: lg.jvp(lambda x: gradient_of(programs.chamfer)(x, y, w), (x,), (x,))[1]


def series():
    return lambda x, y, w: lg.taylor(lambda x: programs.density(x, y, w), x, 2)


def batched():
    return lambda x, y, w: lg.vmap(lambda t: gradient_of(programs.density)(x * t, y, w))(w[:3])


def budgeted():
    return gradient_of(programs.leapfrog, memory="8KiB")


def careful():
    def lengths(x, y, w):
        r = np.sqrt(((x[:, None] - x) ** 2).sum(-1))
        return np.where(r > 0, 1 / r, 0) @ w

    return gradient_of(lengths)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make", [second_order, forward_over_reverse, series, batched, budgeted, careful]
)
def test_other_transformations(force, make):
    like_untiled(force, make, *points(16, 12))


@pytest.mark.slow
def test_run_time_extents_are_tiled_once_they_are_large():
    sizes = {"q": {0: "n"}, "k": {0: "n"}, "v": {0: "n"}}
    compiled = lg.jit(programs.triangle, target="avx2", dynamic=sizes)
    for n in (2, 41, 701):
        args = [x[0] for x in heads(n, width=8)]
        assert_same(compiled(*args), programs.triangle(*args))
        calls = max(kernel.calls for kernel in compiled.profile(*args).kernels)
        assert (calls > 1) == (n == 701)


@pytest.mark.slow
def test_run_time_extents_in_a_loop(force):
    def balance(x, y, w):
        cost = ((x[:, None] - y) ** 2).sum(-1)
        for _ in range(3):
            w = np.exp(-cost * w[:, None]).sum(1) / len(y)
        return w @ cost

    def loss(x, y, w):
        return np.sum(balance(x, y, w) ** 2)

    slope = lg.grad(loss, dynamic={"x": {0: "n"}, "y": 0, "w": {0: "n"}})
    for x, y, w in (points(3, 2), points(21, 13)):
        step, w = 1e-6 * normal(*x.shape, seed=5), np.abs(w)
        change = (loss(x + step, y, w) - loss(x - step, y, w)) / 2
        np.testing.assert_allclose(np.sum(slope(x, y, w) * step), change, rtol=1e-6)


@pytest.mark.slow
def test_on_an_accelerator(force, accelerator):
    args = [x.astype(np.float32) for x in points(16, 12)]
    check(programs.chamfer, *args, target=accelerator)


@pytest.mark.slow
def test_imported_attention_skips_columns(force, monkeypatch, request):
    torch, onnx = map(pytest.importorskip, ("torch", "onnx"))
    from loopgrad import onnx_backend
    from loopgrad.fusion.reductions import skipping

    def by_hand(q, k, v):
        scores = (q @ k.mT / 2).masked_fill(torch.ones(32, 32).tril() == 0, -torch.inf)
        return scores.softmax(-1) @ v

    outcomes, skip = [], skipping.skip_masked_columns
    monkeypatch.setattr(
        skipping, "skip_masked_columns", lambda *xs: outcomes.append(skip(*xs)) or outcomes[-1]
    )
    args = [x.reshape(2, 2, 32, 4) for x in heads(32, np.float32, width=4)]
    shape = "float[2,2,32,4]"
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 23]>
        m ({shape} q, {shape} k, {shape} v) => ({shape} y)
        {{ y = Attention<is_causal = 1>(q, k, v) }}""")
    expected = programs.triangle(*args)
    assert_same(onnx_backend.prepare(model).run(args)[0], expected)
    compiled = torch.compile(by_hand, backend="loopgrad", options={"fallback": False})
    assert_same(compiled(*map(torch.from_numpy, args)).numpy(), expected)
    assert outcomes == ([] if request.config.getoption("--target") else [True, True])
