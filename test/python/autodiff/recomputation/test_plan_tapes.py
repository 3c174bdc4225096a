"""Replayed segments and recomputed values give the gradient that whole stacks give."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, check_gradient, normal
from loopgrad.choices.chooser import watching
from loopgrad.driver.options import CompileOptions

SEGMENTS, VALUES = "checkpoint: 1", "checkpoint: none; recompute: 0"


def chaotic(x, n):
    """One wrong bit in a replay would soon take the other arm of the `where`."""
    for _ in range(n):
        kick = 1e-5 * np.tanh(x) * np.exp(-x) * np.sum(x * x)
        x = 1.99 * np.where(x < 0.5, x, 1 - x) + kick
    return np.sum(x * x)


def recorded(x, n):
    heard, total, before = np.zeros((100, 2)), 0.0, x.copy()
    for t in range(3, n + 3):
        after = 0.9 * x - 0.1 * before * np.tanh(x) / (1 + np.exp(x / t))
        after[1:-1] += 0.1 * x[2:] * x[:-2]
        before, x = x, after
        total = 0.5 * total * np.cos(total) + x[t % 7]
        if t % 2:
            heard[t] = x[3:5]
    return np.sum(heard**2) + total + np.sum(x)


def nested(x, n):
    for t in range(n, 0, -2):
        y = np.tanh(x) * np.exp(-x * x)
        for _ in range(3):
            y = y + 0.1 * y * (1 - y) / t
        x = x + 0.1 * y
    return np.sum(x**2)


def twice(x, n):
    for _ in range(n):
        x = x + 0.01 * np.tanh(x) * np.exp(x)
    y = x[::-1] * 0.5
    for _ in range(n // 2):
        y = y - 0.01 * np.tanh(y) * np.exp(y * x)
    return np.sum(x * y)


def start(size=40):
    return np.abs(normal(size)) % 1


def under(monkeypatch, setting, make, calls):
    """The results of some calls, and whether the compile has rewritten a loop."""
    monkeypatch.setenv("LOOPGRAD_CHOICES", setting)
    function = make()
    with watching() as made:
        results = [function(*args) for args in calls]
    return results, any(x.taken.knobs for x in made.values())


def compare(monkeypatch, setting, make, calls):
    expected, _ = under(monkeypatch, "all: none", make, calls)
    found, is_changed = under(monkeypatch, setting, make, calls)
    assert is_changed
    assert_same(found, expected, rtol=1e-10)


@pytest.mark.parametrize("setting", [SEGMENTS, VALUES])
@pytest.mark.parametrize(
    "program",
    [chaotic, *(pytest.param(f, marks=pytest.mark.slow) for f in (recorded, nested))],
)
def test_any_number_of_steps(program, setting, monkeypatch):
    counts = (17, 0, 1, 2, 3, 4, 6, 90, -2)
    compare(
        monkeypatch, setting, lambda: lg.value_and_grad(program), [(start(), n) for n in counts]
    )


@pytest.mark.slow
@pytest.mark.parametrize("setting", [SEGMENTS, VALUES])
@pytest.mark.parametrize(
    "make",
    [
        lambda: lg.grad(lambda x, n: twice(x, 13)),
        lambda: lg.jit(lambda x, n: lg.jvp(lambda y: lg.grad(nested)(y, n), (x,), (x,))[1]),
        lambda: lg.jit(lambda x, n: lg.vmap(lambda y: lg.grad(nested)(y, n))(np.stack([x, -x]))),
        lambda: lg.jit(lambda x, n: lg.grad(nested)(x, n) if n > 3 else x),
        lambda: lg.grad(lambda x, n: nested(x, 13), memory="1MiB"),
    ],
    ids=["constant", "second order", "vmap", "branch", "budget"],
)
def test_with_other_transformations(make, setting, monkeypatch):
    compare(monkeypatch, setting, make, [(start(), 13)])


def test_symbolic_extents(monkeypatch):
    calls = [(start(size), 29) for size in (40, 7, 300)]
    compare(monkeypatch, SEGMENTS, lambda: lg.grad(chaotic, dynamic=True), calls)


@pytest.mark.slow
def test_against_differences(monkeypatch):
    monkeypatch.setenv("LOOPGRAD_CHOICES", SEGMENTS)
    check_gradient(twice, start(), 11)


def test_a_failed_check_is_raised_at_its_step(monkeypatch):
    def indexed(x, n):
        for t in range(n):
            x = x * x[t]
        return np.sum(x)

    monkeypatch.setenv("LOOPGRAD_CHOICES", SEGMENTS)
    with pytest.raises(IndexError):
        lg.grad(indexed)(start(), 41)


def logistic(x, n):
    for _ in range(n):
        x = x + 0.001 * x * (1 - x)
    return np.sum(x)


def test_only_stacks_that_outgrow_the_cache_are_replayed(request, monkeypatch):
    if request.config.getoption("--target"):
        pytest.skip("an accelerator replays only when it is forced to")
    slope, x = lg.grad(logistic), start(1024)
    with watching() as made:
        slope.lower(x, 50).text("scheduled")
    (key,) = (key for key in made if key.startswith("checkpoint"))
    monkeypatch.setenv("LOOPGRAD_CHOICES", f"{key}: 128")
    steps = 2 * CompileOptions.named("cpu").hardware.l3_bytes // x.nbytes
    short, long = (slope.profile(x, n) for n in (50, steps))
    assert [each.times for each in short.stored if each.times] == [50]
    assert sum(each.times for each in long.stored) > steps  # The rest are checkpoints.
    assert_same(long.result, lg.grad(logistic, memory="8MiB")(x, steps), rtol=1e-10)


def test_a_state_that_grows_is_not_saved(monkeypatch):
    def growing(x, n):
        seen = [1]
        for t in range(n):
            x = x * np.cos(x) + seen[t % len(seen)]
            if x[0] > 0:
                seen.append(t)
        return np.sum(x)

    monkeypatch.setenv("LOOPGRAD_CHOICES", SEGMENTS)
    assert "diff.invoke" not in lg.grad(growing).lower(start(), 9).text("scheduled")


def test_small_and_costly_loops_are_left_alone():
    def costly(x, n):
        for _ in range(n):
            x = np.sin(np.sin(np.sin(x)) + np.sum(np.cos(x[:, None] - x), axis=1))
        return np.sum(x)

    with watching() as made:
        lg.grad(logistic).lower(start(16), 10**6).text("scheduled")
        lg.grad(lambda x: logistic(x, 50)).lower(start(1024)).text("scheduled")
        lg.grad(costly).lower(start(128), 10**6).text("scheduled")
    ours = [x for key, x in made.items() if key.startswith(("checkpoint", "recompute"))]
    assert not any(each.taken.knobs for each in ours)
