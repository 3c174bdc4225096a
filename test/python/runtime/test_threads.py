"""Several Python threads, the thread pool, and fork."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, normal
from helpers.processes import run, script


def test_threads_compile_and_call_at_once(monkeypatch):
    def f(x, n):
        i = 0
        while i < n:
            x, i = np.tanh(x @ x) * x[0, i], i + 1
        return np.sum(x)

    def work(seed):
        x = normal(100 + seed % 2, 100 + seed % 2, seed=seed) / 10
        start.wait()
        found = [compiled(x, 3) for _ in range(10)]
        with pytest.raises(IndexError):
            compiled(x, 200)
        return x, found

    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", "3")
    compiled, start = lg.value_and_grad(f), threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(work, range(4)))
    for x, found in outcomes:
        assert_same(found[0][0], f(x, 3))
        assert_same(found, [compiled(x, 3)] * 10)


@pytest.mark.parametrize("state", ["cold", "pool_started", "pool_busy"])
def test_a_forked_child_can_call_and_compile(state, tmp_path):
    code = """
        def f(x, n):
            for _ in range(n):
                x = np.tanh(x @ x)
            return x

        def fine(compiled):
            return np.allclose(compiled(x, 2), expected)

        def keep_busy():
            while not stop.is_set():
                lg.jit(f)(x, 3)

        x, stop = np.eye(300) + 0.001, threading.Event()
        expected = f(x, 2)
        if sys.argv[1] != "cold":
            assert fine(lg.jit(f))
        if sys.argv[1] == "pool_busy":
            threading.Thread(target=keep_busy).start()
        child = os.fork()
        if not child:
            os._exit(not (fine(lg.jit(f)) and fine(lg.jit(lambda x, n: f(f(x, 1), n - 1)))))
        print(os.waitpid(child, 0)[1], fine(lg.jit(f)))
        stop.set()
    """
    command = [*script(tmp_path, code), state]
    assert run(command, LOOPGRAD_NUM_THREADS="3", OPENBLAS_NUM_THREADS="1") == ["0", "True"]


def test_signals_reach_a_child_that_was_forked_from_another_thread(tmp_path):
    code = """
        import signal

        @lg.jit
        def spin(n):
            total = 0.0
            while n > 0:
                total += 1
            return total

        def fork():
            child = os.fork()
            if not child:
                signal.signal(signal.SIGALRM, lambda *_: os._exit(7))
                signal.setitimer(signal.ITIMER_REAL, 0.1)
                signal.setitimer(signal.ITIMER_VIRTUAL, 20)  # Ends the child if that fails.
                spin(1)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

        spin(0)
        thread = threading.Thread(target=fork)
        thread.start()
        thread.join()
    """
    assert run(script(tmp_path, code)) == ["7"]


@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5", "²", "99999"])
def test_a_bad_thread_count_is_an_error(text, monkeypatch):
    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", text)
    with pytest.raises(lg.Error, match="LOOPGRAD_NUM_THREADS must be from 1 to"):
        lg.jit(lambda x: x + 1)(1.0)


@pytest.mark.parametrize("text", ["", " 1 ", "7"])
def test_the_thread_count_does_not_change_the_answer(text, monkeypatch):
    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", text)
    x = normal(211, 211)
    assert_same(lg.jit(lambda x: np.sum(np.exp(x) @ x, axis=0))(x), np.sum(np.exp(x) @ x, axis=0))
