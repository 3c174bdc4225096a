"""Running out of memory is an exception, and calls give back what they take."""

import sys

import numpy as np
import pytest

import loopgrad as lg
from processes import run, script

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/statm")


@needs_proc
def test_a_tape_that_outgrows_memory_raises_and_the_process_goes_on(tmp_path):
    code = """
        import resource

        @lg.grad
        def f(x, n):
            i = 0
            while i < n:
                x, i = x * x, i + 1
            return np.sum(x)

        points = 1.0, np.ones(1000)
        print(*(np.max(f(x, 2)) for x in points))
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (100 << 20),) * 2)
        for x in points:
            try:
                f(x, 10**15)
            except MemoryError as error:
                print("tapes" in str(error), np.ones(8 << 20).nbytes >> 20, np.max(f(x, 3)))
    """
    assert run(script(tmp_path, code)) == ["4.0", "4.0", *["True", "64", "8.0"] * 2]


@pytest.mark.parametrize("n", [10**13, 2**61, 2**63 - 1])
def test_stored_values_that_cannot_fit_raise_before_the_loop_starts(n):
    def f(x, n):
        for _ in range(n):
            for _ in range(4):
                x = x * x
        return x

    with pytest.raises(MemoryError):
        lg.grad(f)(1.0, n)
    assert lg.grad(f)(1.0, 1) == 16


@pytest.mark.parametrize("shape", [(10**14,), (10**7, 10**7)])
def test_a_huge_array_raises(shape):
    def f(k):
        table = np.zeros(shape)
        table[k] = 1
        return table

    with pytest.raises(MemoryError):
        lg.jit(f)(0)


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


@pytest.mark.parametrize("size", [3, 1000, 300_000])
def test_results_own_their_memory(size):
    def twice(x):
        y = x + 1
        return y, y * 1

    results = [y for k in range(3) for y in lg.jit(twice)(np.full(size, float(k)))]
    results[0] += 10
    assert [(y[0], y[-1]) for y in results] == [(k, k) for k in (11, 1, 2, 2, 3, 3)]
