"""Signals reach Python while compiled code runs, and other threads go on."""

import os
import signal
import subprocess
import threading

import numpy as np
import pytest

import loopgrad as lg
from helpers.processes import run, script


def endless_while(x, n):
    while n > 0:
        x[0] = np.sin(x[0]) + 1
    return x[0]


def empty_while(x, n):
    if n > 0:
        while True:
            pass
    return x[0]


def huge_for(x, n):
    total = x[0]
    for _ in range(n * 10**11):
        total = total * 0.5 + x[1]
    return total


def nest_of_short_loops(x, n):
    total = x[0]
    if n > 0:
        for _ in range(1000):
            for _ in range(1000):
                for _ in range(1000):
                    for _ in range(1000):
                        total = total * 0.5 + x[1]
    return total


def large_kernels(x, n):
    for _ in range(n * 10**11):
        x = x * 0.5 + x[::-1] * 0.25 + 1
    return np.sum(x)


def kernels_of_run_time_size(x, n):
    y = x[: n + 1].copy()
    for _ in range(n * 10**11):
        y = y * 0.5 + y[::-1] * 0.25 + 1
    return np.sum(y)


def endless_backward_loop(x, n):
    return lg.grad(huge_for)(x, n)[1]


def many_short_replays(x, n):
    def sines(y):
        for _ in range(n):
            y = np.sin(y)
        return y

    return sum(lg.grad(sines, memory=400)(x[k]) for k in range(n))


@pytest.mark.parametrize(
    "program",
    [
        endless_while,
        empty_while,
        huge_for,
        nest_of_short_loops,
        large_kernels,
        kernels_of_run_time_size,
        endless_backward_loop,
        many_short_replays,
    ],
)
@pytest.mark.timeout(60, method="thread")
def test_ctrl_c_stops_a_loop_and_the_function_still_works(program):
    compiled, x = lg.jit(program), np.ones(2_000_000)
    expected = compiled(x, 0)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    # The timer's thread can only send the signal if the call has released the GIL.
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            compiled(x, 2_000_000)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    assert compiled(x, 0) == expected


@pytest.mark.parametrize("threads", ["1", "2"])
@pytest.mark.parametrize(("size", "looks"), [(100, False), (100_003, True)])
def test_a_short_loop_looks_for_ctrl_c_if_its_kernels_are_long(monkeypatch, threads, size, looks):
    def few_steps(x):
        for _ in range(4):
            x = np.exp(-x)
        return x

    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", threads)
    assert ("loopgrad.poll" in lg.jit(few_steps).lower(np.ones(size)).text("target")) == looks


@pytest.mark.timeout(60, method="thread")
def test_a_handler_can_call_compiled_code_and_let_the_loop_go_on():
    compiled, x, seen = lg.jit(huge_for), np.ones(2), []
    compiled(x, 0)

    def handler(*_):
        seen.append(compiled(x * len(seen), 0))
        if len(seen) == 3:
            raise TimeoutError
        threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGUSR1)).start()

    previous = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(TimeoutError):
            handler()
            compiled(x, 1000)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert seen == [0, 1, 2]


def test_an_uncaught_interrupt_ends_the_process_as_python_does(tmp_path):
    code = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)

        @lg.jit
        def spin(n):
            total = 0.0
            while n > 0:
                total += 1
            return total

        spin(0)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        spin(1)
    """
    done = subprocess.run(script(tmp_path, code), capture_output=True, text=True, timeout=100)
    assert done.returncode == -signal.SIGINT
    assert done.stderr.endswith("KeyboardInterrupt\n")


@pytest.mark.parametrize(
    "steps", [(1000, 10**15), (0,) * 6], ids=["running", "copying their arguments"]
)
def test_python_can_exit_while_daemon_threads_are_in_compiled_code(tmp_path, steps):
    code = f"""
        import time

        @lg.jit
        def spin(x, n):
            for _ in range(n):
                x = np.sin(x) + 1
            return x

        def repeat(n):
            while True:
                spin(np.ones(2000)[::2], n)

        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)

        spin(np.ones(1000), 1)
        sys.slow_exit = SlowExit()
        for n in {steps}:
            threading.Thread(target=repeat, args=(n,), daemon=True).start()
        time.sleep(0.1)
        print("done")
    """
    assert run(script(tmp_path, code)) == ["done"]
