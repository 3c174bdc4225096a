"""Running out of memory is an exception, and calls give back what they take."""

import sys

import numpy as np
import pytest

import loopgrad as lg
from helpers.processes import run, script

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/statm")


LONG_LOOP = """
        import resource

        def f(x, n):
            i = 0
            while i < n:
                x, i = x + 1e-5 * x * x, i + 1
            return np.sum(x)

        def growth(function, n):
            x = np.full(1000, 0.5)
            function(x, 10)
            before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            slope = function(x, n)
            print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) >> 10)
            return slope

        expected = lg.jvp(lambda x: f(x, 100_000), (0.5,), (1.0,))[1]
"""


@pytest.mark.slow
@needs_proc
def test_a_budget_bounds_the_peak_at_every_order(tmp_path):
    code = """
        slope = lg.grad(f, memory="8MiB")
        assert np.allclose(growth(slope, 100_000), expected)
        growth(lg.jit(lambda x, n: lg.jvp(lambda x: slope(x, n), (x,), (x,))), 100_000)
        growth(lg.grad(lambda x, n: np.sum(slope(x, n) ** 2)), 100_000)
    """
    # The whole tape would take 800 MB.
    assert max(map(int, run(script(tmp_path, LONG_LOOP + code)))) <= 12


@pytest.mark.slow
@needs_proc
def test_a_long_loop_falls_back_on_the_default_budget(tmp_path):
    code = """
        os.environ["LOOPGRAD_MEMORY"] = "16MiB"
        assert np.allclose(growth(lg.grad(f), 100_000), expected)
    """
    assert int(run(script(tmp_path, LONG_LOOP + code))[0]) <= 60  # That has a compile in it.


@pytest.mark.slow
@needs_proc
def test_a_tape_that_the_system_refuses_is_replayed(tmp_path):
    code = """
        lg.grad(f)(np.ones(1000), 2)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (400 << 20),) * 2)
        print(np.allclose(lg.grad(f)(np.full(1000, 0.5), 100_000), expected))
    """
    assert run(script(tmp_path, LONG_LOOP + code)) == ["True"]


def test_the_default_budget_is_never_too_small(monkeypatch):
    def f(x, n):
        for _ in range(n):
            for _ in range(4):
                x = np.sin(x)
        return np.sum(x)

    expected = lg.grad(f)(np.ones(500), 50)
    monkeypatch.setenv("LOOPGRAD_MEMORY", "1")
    np.testing.assert_array_equal(lg.grad(f)(np.ones(500), 50), expected)
    monkeypatch.setenv("LOOPGRAD_MEMORY", "plenty")
    with pytest.raises(ValueError, match="LOOPGRAD_MEMORY must be"):
        lg.grad(f)(np.ones(500), 50)


@pytest.mark.parametrize("shape", [(10**14,), (10**7, 10**7)])
def test_a_huge_array_raises(shape):
    def f(k):
        table = np.zeros(shape)
        table[k] = 1
        return table

    with pytest.raises(MemoryError):
        lg.jit(f)(0)


@pytest.mark.slow
@needs_proc
def test_memory_is_flat_over_many_calls_and_failures(tmp_path):
    code = """
        @lg.grad
        def f(x, n, k):
            y, i = x * 1, 0
            while i < n:
                y, i = np.sin(y) * np.sum(y[: i + 1]), i + 1
            return y[k]

        def calls(count):
            for k in range(count):
                for x in (np.ones(20), np.ones(4000)[::2]):
                    f(x, k % 20, 0)
                    try:
                        f(x, 5, 9999)
                    except IndexError:
                        pass

        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")

        def in_threads(count):
            for _ in range(count):
                thread = threading.Thread(target=calls, args=(40,))
                thread.start()
                thread.join()

        in_threads(5)
        before = resident()
        in_threads(50)
        print(resident() - before)
    """
    # Two threads' staging memory can overlap. Leaking one array in each call would take 64 MB.
    assert int(run(script(tmp_path, code))[0]) < 6 << 20


@pytest.mark.slow
@needs_proc
@pytest.mark.parametrize("target", ["cpu", "npu"])
def test_memory_is_flat_over_a_hundred_thousand_calls(tmp_path, target):
    code = f"""
        def f(x, n):
            for _ in range(n):
                x = x - x * x
            return np.sum(x)

        options = {{"memory": "16KiB"}} if {target!r} == "cpu" else {{}}
        slope = lg.value_and_grad(f, target={target!r}, **options)
        x, most = (np.full(600, 0.5, "f"), 12) if options else (np.full(8, 0.5, "f"), 1)

        def resident_after(count):
            for k in range(count):
                slope(x, k % most + 1)
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")

        before = resident_after(2000)
        print(resident_after(100_000) - before)
    """
    # The smallest allocation, leaked in each call, would take 1.6 MB.
    assert int(run(script(tmp_path, code))[0]) < 1 << 20


@pytest.mark.parametrize("size", [3, 1000, 300_000])
def test_results_own_their_memory(size):
    def twice(x):
        y = x + 1
        return y, y * 1

    results = [y for k in range(3) for y in lg.jit(twice)(np.full(size, float(k)))]
    results[0] += 10
    assert [(y[0], y[-1]) for y in results] == [(k, k) for k in (11, 1, 2, 2, 3, 3)]
