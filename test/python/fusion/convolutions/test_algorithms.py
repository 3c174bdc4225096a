"""Every algorithm for a convolution gives what the direct one does."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, normal
from loopgrad import nn
from loopgrad.choices.chooser import watching


@pytest.fixture
def on_cpu(request):
    if request.config.getoption("--target"):
        pytest.skip("only a CPU has Winograd's algorithm")


def under(monkeypatch, setting, function, *calls):
    """The results of some calls, and how many places of the setting's kind were transformed."""
    monkeypatch.setenv("LOOPGRAD_CHOICES", setting)
    compiled, kind = lg.jit(function), setting.partition(":")[0]
    with watching() as made:
        results = [compiled(*args) for args in calls]
    taken = (x.times for key, x in made.items() if key.startswith(kind) and x.taken.knobs)
    return results, sum(taken)


def assert_near(found, expected, tolerance):
    """Relative to the largest finite element. NaN and the infinities must be in the same places."""
    scale = np.abs(expected[np.isfinite(expected)]).max()
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale)


def energy(x, w, **options):
    y = nn.conv2d(x, w, **options)
    return np.sum(y * y * y)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((16, 4, 3, 3), {"padding": 1}),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ((5, 4, 2, 3), {"dilation": (3, 1), "padding": (4, 0)}),
                ((4, 1, 3, 2), {"groups": 4, "padding": "same"}),
                ((32, 2, 1, 3), {"groups": 2, "stride": (2, 1)}),
            ]
        ),
    ],
)
def test_gathered_taps(shape, options, monkeypatch):
    def slope(x, w):
        return lg.grad(lambda x: energy(x, w, **options) + np.sum(x * x))(x)

    args = normal(2, 4, 7, 6), normal(*shape)
    expected, _ = under(monkeypatch, "all: none", slope, args)
    found, places = under(monkeypatch, "gather-taps: best", slope, args)
    assert places == 1
    assert_same(found, expected)


@pytest.mark.slow
def test_an_infinite_tap_does_not_meet_the_margins(monkeypatch):
    def slope(x, w):
        return lg.grad(lambda x: np.sum(np.sin(x)) + np.sum(nn.conv2d(x, w)))(x)

    x, w = normal(1, 1, 5, 5), np.ones((1, 1, 3, 3))
    w[0, 0, 0, 0] = np.inf
    (found,), places = under(monkeypatch, "gather-taps: best", slope, (x, w))
    assert places and np.isposinf(found[..., :3, :3]).all() and np.isfinite(found).sum() == 16


def layer(x, w, bias):
    return nn.conv2d(x, w, bias, padding=1) + 1


@pytest.mark.parametrize(
    "shape",
    [
        (2, 5, 12, 6),
        *(pytest.param(x, marks=pytest.mark.slow) for x in [(1, 3, 2, 4), (4, 19, 4, 4)]),
    ],
)
def test_winograd_with_special_values(shape, monkeypatch, on_cpu):
    x, w, bias = (normal(*each, dtype=np.float32) for each in (shape, (20, shape[1], 3, 3), (20,)))
    calls = [(x, w, bias)]
    for special in (np.nan, np.inf, 3e38):
        calls += [(x.copy(), w / 16, bias), (x / 16, w.copy(), bias)]
        calls[-2][0][0, 1, 1, 2] = calls[-1][1][3, 1, 1, 1] = special
    found, places = under(monkeypatch, "winograd: 16", layer, *calls)
    assert places == 1
    for ours, args in zip(found, calls, strict=True):
        with np.errstate(all="ignore"):
            assert_near(ours, layer(*(each.astype(np.float64) for each in args)), 5e-7)


@pytest.mark.slow
def test_winograd_in_a_gradient(monkeypatch, on_cpu):
    def slopes(x, w):
        return lg.grad(lambda x, w: energy(x, w, padding=1), (0, 1))(x, w)

    args = normal(3, 16, 6, 8), normal(17, 16, 3, 3)
    (expected,), _ = under(monkeypatch, "all: none", slopes, args)
    (found,), places = under(monkeypatch, "winograd: 16; gather-taps: best", slopes, args)
    assert places == 3
    for ours, theirs in zip(found, expected, strict=True):
        assert_near(ours, theirs, 1e-13)


@pytest.mark.slow
def test_winograd_is_as_accurate_as_the_direct_sum(monkeypatch, on_cpu):
    args = [np.abs(normal(*x, dtype=np.float32)) for x in [(1, 256, 8, 8), (16, 256, 3, 3), (16,)]]
    exact = layer(*(each.astype(np.float64) for each in args))
    (found,), places = under(monkeypatch, "winograd: best", layer, args)
    assert places == 1
    np.testing.assert_allclose(found, exact, rtol=1e-6)
