"""Weight gradients that are batched through buffers, where the trip count is not known."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, normal

WEIGHTS, INPUTS = normal(20, 20) / 5, normal(150, 20)


def counted(w, inputs, n):
    h = inputs[0]
    for t in range(n):
        h = np.tanh(w @ h + inputs[t])
    return np.sum(h * h)


def until(w, inputs, n):
    h, t = inputs[0], 0
    while t < n and h[0] < 100:
        h, t = np.tanh(w @ h + inputs[t]), t + 1
    return np.sum(h * h)


def by_hand(w, inputs, n):
    states, found = [inputs[0]], np.zeros_like(w)
    for x in inputs[:n]:
        states.append(np.tanh(w @ states[-1] + x))
    seed = 2 * states[-1]
    for before, after in zip(states[-2::-1], states[:0:-1], strict=True):
        seed = seed * (1 - after**2)
        found += np.outer(seed, before)
        seed = seed @ w
    return found


@pytest.mark.parametrize(
    ("program", "memory"),
    [
        (counted, "8KiB"),
        pytest.param(counted, None, marks=pytest.mark.slow),
        pytest.param(until, None, marks=pytest.mark.slow),
    ],
)
def test_full_and_partly_filled_buffers(program, memory):
    gradient = lg.grad(program, memory=memory)
    lowered = lg.grad(program, memory=memory, target="avx2").lower(WEIGHTS, INPUTS, 3)
    assert "memref<64x20xf64" in lowered.text("scheduled")
    for n in (0, 1, 64, 150):
        assert_same(gradient(WEIGHTS, INPUTS, n), by_hand(WEIGHTS, INPUTS, n))


@pytest.mark.slow
def test_a_sum_that_the_loop_reads_is_not_delayed():
    def learn(w, inputs, n):
        for t in range(n):
            w = w + np.outer(np.tanh(w @ inputs[t]), inputs[t]) / 100
        return w

    assert_same(lg.jit(learn)(WEIGHTS, INPUTS, 70), learn(WEIGHTS, INPUTS, 70))


@pytest.mark.slow
def test_a_replayed_loop_does_not_pack_its_weights():
    text = (
        lg.grad(counted, memory="8KiB", target="avx2").lower(WEIGHTS, INPUTS, 3).text("scheduled")
    )
    steps = text[text.index("func.func private @steps") :]
    assert "sched.nest" not in steps[: steps.index("scf.for")]
