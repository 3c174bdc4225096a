"""The tasks of a parallel loop fail, stop and free their memory as the serial loop does."""

import os
import signal
import threading

import numpy as np
import pytest

import loopgrad as lg
from loopgrad.runtime import _native

COUNT = 20_000


def settle(out, x, where, table):
    """An iteration never ends if its `x` is infinite, and fails if its `where` is too large."""
    for i in range(len(x)):
        y, own = x[i], np.full(2000 + i % 2, 0.5)
        while y > 1:
            y *= own[i % 2000]
        out[i] = y + table[where[i]]


def arguments():
    return np.zeros(COUNT), np.full(COUNT, 4.0), np.zeros(COUNT, int), np.ones(3)


@pytest.fixture(params=["1", "3"])
def compiled(request, monkeypatch):
    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", request.param)
    return lg.jit(settle)


@pytest.mark.timeout(60, method="thread")
def test_the_first_failure_is_raised_and_all_writes_are_undone(compiled):
    assert "loop.threads" in compiled.lower(*arguments()).text("scheduled")
    for first in (0, 5000, 9999, 15_000):
        out, x, where, table = arguments()
        where[first] = 1000 + first
        where[first + 1 :: 500] = 7
        x[first + 200 :: 1000] = np.inf
        with pytest.raises(IndexError, match=f"index {1000 + first} is out of bounds"):
            compiled(out, x, where, table)
        assert not out.any()
    compiled(out, *arguments()[1:])
    assert (out == 2).all()


@pytest.mark.timeout(60, method="thread")
@pytest.mark.parametrize("endless", [0, COUNT - 1])
def test_ctrl_c_stops_every_task(compiled, endless):
    out, x, where, table = arguments()
    compiled(out, x, where, table)
    out[:], x[endless] = 0, np.inf
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            compiled(out, x, where, table)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    assert not out.any()


def test_failed_tasks_give_their_memory_back(compiled):
    def kept_after(calls):
        for _ in range(calls):
            with pytest.raises(IndexError):
                compiled(out, x, where, table)
        return _native.kept_bytes()

    out, x, where, table = arguments()
    where[:] = 3
    _native.release_kept()
    # The pool would be empty if blocks were lost, and would grow if a call kept taking new ones.
    assert 16_000 * (os.environ.get("SANITIZED_BUILD") is None) <= kept_after(200) < 1 << 20


@pytest.mark.slow
def test_a_task_that_runs_out_of_memory_raises(monkeypatch):
    def ragged(sizes):
        total = 0.0
        for i in range(len(sizes)):
            own = np.zeros(sizes[i])
            while own[i % 5] < 3:
                own[i % 5] += 1
            total += own[0]
        return total

    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", "3")
    sizes = np.full(500, 5)
    assert "loop.threads" in lg.jit(ragged).lower(sizes).text("scheduled")
    assert lg.jit(ragged)(sizes) == 300
    sizes[400] = 2**45
    with pytest.raises(MemoryError, match="need at least"):
        lg.jit(ragged)(sizes)


@pytest.mark.slow
def test_a_profile_counts_the_kernels_of_every_task(monkeypatch):
    def layers(w, xs):
        total = 0.0
        for x in xs:
            while x @ x > 1:
                x = np.tanh(w @ x)
            total += x[0]
        return total

    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", "3")
    args = np.zeros((40, 40)), np.ones((700, 40))
    assert "loop.threads" in lg.jit(layers).lower(*args).text("scheduled")
    assert {each.calls for each in lg.jit(layers).profile(*args).kernels} == {700}
