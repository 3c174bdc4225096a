"""A call stores only the elements that the program writes, and none if it raises."""

import copy
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import loopgrad as lg
from helpers.frontend_checks import agrees, collector, refused
from loopgrad.runtime import load

WORKERS = 4
SHAPE = 2500, WORKERS  # A loop would work on a copy of a much smaller array.


@pytest.fixture
def on_a_cpu(request):
    if request.config.getoption("--target"):
        pytest.skip("this needs code that uses the caller's memory")


def slow(seed):
    """About 0.74, after some milliseconds."""
    for _ in range(100_000):
        seed = np.cos(seed)
    return seed


# Worker `k` writes the rows k, k + 4, ... or the column k.
SHARED = []
shared = collector(SHARED)


@shared
def by_elements(a, k):
    value = slow(a[k, 0])
    for i in range(k, len(a), WORKERS):
        for j in range(a.shape[1]):
            a[i, j] = value + i


@shared
def by_slice(a, k):
    a[:, k] += slow(a[0, k])


@shared
def by_mask_of_a_view(a, k):
    inner = a[1:]
    inner[np.indices(inner.shape)[1] == k] = slow(a[0, k])


@shared
def by_indices_of_a_view(a, k):
    a[2][np.array([k])] = slow(a[2, k])


@shared
def by_where(a, k):
    np.add(a, slow(a[0, k]), out=a, where=np.arange(WORKERS) == k)


@shared
def by_a_name_that_depends_on_the_path(a, k):
    b = a if k >= 0 else np.zeros_like(a)
    b[k] = slow(a[k, 0])


def together(function, array):
    barrier = threading.Barrier(WORKERS)

    def work(k):
        barrier.wait()
        function(array, k)

    with ThreadPoolExecutor(WORKERS) as pool:
        list(pool.map(work, range(WORKERS)))


def plain(program, array):
    """What the workers give one after another."""
    expected = np.array(array, float)
    for k in range(WORKERS):
        lg.jit(program)(expected, k)
    return expected


@pytest.mark.parametrize("program", SHARED)
def test_threads_that_write_different_elements_lose_none(program):
    for array in np.zeros(SHAPE), np.zeros(SHAPE, order="F"), np.zeros(SHAPE, ">f8"):
        expected = plain(program, array)
        lg.jit(program)(array.copy("K"), 0)
        together(lg.jit(program), array)
        np.testing.assert_array_equal(array, expected)


def test_an_artifact_loses_no_write(tmp_path):
    array = np.zeros(SHAPE)
    expected = plain(by_elements, array)
    lg.jit(by_elements).export(tmp_path / "a.lgx", array, 0)
    together(load(tmp_path / "a.lgx"), array)
    np.testing.assert_allclose(array, expected)


@pytest.mark.parametrize("is_resident", [False, True])
def test_an_accelerator_loses_no_write(accelerator, is_resident):
    def mark(a, k):
        a[k] = k + 1

    compiled, array = lg.jit(mark, target=accelerator), np.zeros(WORKERS, np.float32)
    array = lg.to_device(array, accelerator) if is_resident else array
    compiled(copy.deepcopy(array), 0)
    together(compiled, array)
    assert np.asarray(array).tolist() == [1, 2, 3, 4]


# Each raises IndexError for a large `n`, after some writes.
FAILING = []
failing = collector(FAILING)


@failing
def two_elements(a, n):
    a[0, 1] = -1
    a[n, 2] = -2


@failing
def rows_from_the_end(a, n):
    for i in range(n):
        a[-1 - i] = a[-1 - i, ::-1] * 2


@failing
def across_zero(a, n):
    for i in range(-3, n, 2):
        for j in range(a.shape[1] - 1, 0, -3):
            a[i, j] += a[i, j - 1]


@failing
def scattered_many_times(a, n):
    i = 0
    while i < 5000:
        if i % 3:
            a[i * 7 % 40, i % 111] += i
        i += 1
    return a[n, 0]


@failing
def through_a_reshape(a, n):
    a[3, ::2] = 0
    a.reshape(-1)[5:300] += 1
    a.reshape(4, -1)[:, 7] = a[n, 0]
    return a[n + 1, 0]


@failing
def all_of_it(a, n):
    a *= 3
    return a[n, 0]


@failing
def old_content_is_still_needed(a, n):
    old, row = a.copy(), a[2].copy()
    for i in range(n):
        if i % 2:
            a[i] = old[i - 1] + row
    return old, row, a.copy()


@failing
def a_copy_is_written_too(a, n):
    b = a.copy()
    b[0] = 5
    a[1] = b[0] + a[0]
    if n > 3:
        a[:] = b
    a[n, 0] = 1
    return b


@pytest.mark.parametrize("program", FAILING)
def test_writes_are_numpy_s_and_an_error_leaves_none(program):
    start = np.arange(40.0 * 240).reshape(40, 240)
    agrees(program, (start, 2), (start, 21))
    array = start.copy()
    with pytest.raises(IndexError):
        lg.jit(program)(array, 45)
    np.testing.assert_array_equal(array, start)


def test_undoing_a_call_spares_the_writes_of_others():
    def fill(a, k):
        for i in range(k, len(a), WORKERS):
            a[i] = 1
        assert slow(a[k]) * k

    array, compiled = np.zeros(10_000), lg.jit(fill)
    compiled(array.copy(), 1)

    def attempt(array, k):
        if k:
            return compiled(array, k)
        with pytest.raises(AssertionError):
            compiled(array, k)

    together(attempt, array)
    assert array.tolist() == [0, 1, 1, 1] * 2500


def counted(a, x, n):
    a[3] += 1
    return np.sum(x[:n] * x)


def test_a_call_that_is_run_again_writes_once(monkeypatch, empty_store, on_a_cpu):
    a, x = np.zeros(200), np.ones(5)
    assert lg.jit(counted)(a, x, 1) == 5  # It compiles again to broadcast.
    assert a.sum() == 1
    lg.jit(counted).profile(a, x, 5)
    assert a.sum() == 2
    lg.tune(counted, a, x, 5, trials=0, pretrained=False, progress=False, table=False)
    assert a.sum() == 2

    def relax(x, n):
        for _ in range(n):
            x = np.sin(x)
        return np.sum(x)

    def step(a, x, n):
        a[3] += 1
        return lg.grad(relax)(x, n)

    monkeypatch.setenv("LOOPGRAD_MEMORY", "1MB")  # The tapes outgrow it.
    lg.jit(step)(a, np.ones(1000), 1000)
    assert a.sum() == 3


def test_a_call_that_is_run_again_after_a_nan_writes_once(tmp_path):
    def step(a, x):
        a[3] += 1
        a[4:6] += lg.grad(lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0)))(x)

    a, x = np.zeros(8), np.array([-1.0, 0.25])
    lg.jit(step)(a, x)
    lg.jit(step).export(tmp_path / "a.lgx", a, x)
    load(tmp_path / "a.lgx")(a, x)
    assert a.tolist() == [0, 0, 0, 2, 0, 2, 0, 0]


def test_processes_fill_one_memory_map(tmp_path, on_a_cpu):
    disk, compiled = np.memmap(tmp_path / "map", float, "w+", shape=SHAPE), lg.jit(by_elements)
    expected = plain(by_elements, disk)
    compiled(np.memmap(tmp_path / "other", float, "w+", shape=SHAPE), 0)
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=compiled, args=(disk, k)) for k in range(WORKERS)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    np.testing.assert_array_equal(disk, expected)
    with pytest.raises(ValueError, match="read-only"):
        compiled(np.memmap(tmp_path / "map", float, "r", shape=SHAPE), 0)


def test_ctrl_c_leaves_no_write(on_a_cpu):
    def endless(a, i):
        while a[0] >= 0:
            a[i % len(a)] += 1
            i += 7

    array, compiled = np.full(10_000, -1.0), lg.jit(endless)
    compiled(array, 0)
    array[:] = 0
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        compiled(array, 0)
    assert not array.any()


@pytest.mark.parametrize("dtype", [np.float16, np.int32, bool])
def test_other_types_are_written_and_restored(dtype):
    def fill(a, last, n):
        for i in range(n):
            if not a[i]:
                a[i] = 1
            last[...] = a[i]

    array, last = np.zeros(70_000, dtype), np.zeros((), dtype)
    with pytest.raises(IndexError):
        lg.jit(fill)(array, last, 70_001)
    assert not array.any() and not last
    lg.jit(fill)(array, last, 7)
    assert array.sum() == 7 and last


def poke(a, i):
    a[i, 1] = 5  # here


def test_an_array_whose_elements_overlap_is_refused(tmp_path):
    base = np.zeros(12)
    windows = sliding_window_view(base, 3, writeable=True)
    refused(poke, windows, 0, match="several elements in one place")
    lg.jit(poke).export(tmp_path / "a.lgx", windows.copy(), 0)
    with pytest.raises(lg.CompileError, match="several elements in one place"):
        load(tmp_path / "a.lgx")(windows, 0)
    assert not base.any()
    lg.jit(poke)(as_strided(base, (3, 2), (16, 24)), 1)  # These rows interleave, but do not meet.
    assert np.flatnonzero(base).tolist() == [5]


def sparse(a, i):
    a[i, 2] = a[i - 1, 3] + 1
    a[i + 1, 1:9:2] += a[i, :4]
    for j in range(i):
        a[j, 0] = j
    a[7][np.arange(3) * i] = 8
    return a[3, 4], a[:, 5].sum(), a.T[np.array([i, 2]), 7].sum()


def test_a_few_writes_make_no_copy():
    text = lg.jit(sparse).lower(np.zeros((512, 512)), 3).text("scheduled")
    assert "memref.alloc() : memref<512x512" not in text


def test_shifted_updates_do_not_store_the_corners_between_them():
    def spread(a, x):
        a[:-1, :-1] += x
        a[1:, 1:] += x

    text = lg.jit(spread).lower(np.zeros((100, 100)), np.ones((99, 99))).text("scheduled")
    assert text.count("memref.subview %arg0") >= 2 and "memref.alloc" not in text


def layouts():
    base = np.arange(1024 * 768.0).reshape(1024, 768)
    yield base[:512, :384].copy()
    yield base[:512, :384].copy("F")
    yield base[::-2, 1::2]
    records = np.zeros((512, 384), [("flag", "i1"), ("value", "f8")])
    records["value"] = base[:512, :384]
    yield records["value"]


def test_large_arguments_in_any_layout(tmp_path):
    lg.jit(sparse).export(tmp_path / "a.lgx", np.zeros((512, 384)), 4)
    for function in lg.jit(sparse), load(tmp_path / "a.lgx"):
        for array in layouts():
            expected = array.copy()
            with pytest.raises(IndexError):
                function(array, 300)
            assert function(array, 4) == sparse(expected, 4)
            np.testing.assert_array_equal(array, expected)


def test_a_broadcast_argument_too_large_to_copy(tmp_path, on_a_cpu):
    def look(a, i):
        return a[i, 4] + a[i, :3].sum()

    huge = np.broadcast_to(np.arange(1e6), (10**6, 10**6))
    assert lg.jit(look)(huge, 77) == 7
    lg.jit(look).export(tmp_path / "a.lgx", huge, 0)
    assert load(tmp_path / "a.lgx")(huge.T, 77) == 4 * 77
