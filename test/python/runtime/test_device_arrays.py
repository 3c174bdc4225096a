"""Arrays that stay on a device, and arrays of other libraries."""

import gc

import numpy as np
import pytest
from ml_dtypes import bfloat16

import loopgrad as lg
from helpers.devices import device_of, use_of
from helpers.oracle import assert_same
from helpers.suite import floats
from loopgrad.runtime.device.pool import Arena, Pool


class Borrowable:
    """An array that speaks DLPack and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def step(w, x):
    return w - 0.1 * lg.grad(lambda w: np.sum(np.tanh(x @ w) ** 2))(w)


def test_results_stay_on_the_device(accelerator):
    compiled, expected, x = lg.jit(step, target=accelerator), floats(20, 30), floats(40, 20)
    w, there = (lg.to_device(each, accelerator) for each in (expected, x))
    use = use_of(lg.jit(np.tanh, target=accelerator), w)
    assert (use.uploads, use.downloads) == (0, 0)
    # The host reads a few scalar slots, to learn whether the derivative has met a NaN.
    use = use_of(compiled, w, there)
    assert (use.uploads, use.downloads) == (0, 1) and use.downloaded_bytes <= 64
    for _ in range(3):
        w, expected = compiled(w, there), lg.jit(step)(expected, x)
    assert isinstance(w, lg.DeviceArray) and (w.shape, w.dtype) == ((20, 30), np.float32)
    assert_same(np.asarray(w), expected, rtol=1e-4)


def test_an_argument_on_the_device_is_written_there(accelerator):
    def bump(x, y):
        x[1:] += y[:-1]

    x = lg.to_device(np.float32([1, 2, 3]), accelerator)
    lg.jit(bump, target=accelerator)(x, np.float32([10, 20, 30]))
    lg.jit(bump, target=accelerator)(x, x)
    assert np.asarray(x).tolist() == [1, 13, 35]


def test_an_array_s_memory_goes_back_to_the_pool(accelerator):
    pool = device_of(accelerator).pool
    gc.collect()
    lg.to_device(floats(1000), accelerator)
    held = pool.held
    for _ in range(5):
        lg.to_device(floats(1000), accelerator)
    assert pool.held == held


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_an_array_of_another_device_is_moved(target):
    x = floats(3, 4)
    assert_same(np.asarray(lg.jit(np.sin, target=target)(lg.to_device(x, "npu"))), np.sin(x))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64, bool])
def test_arrays_pass_by_dlpack(accelerator, dtype):
    x = (floats(4, 6) * 3).astype(dtype)[::2, ::-1]
    there = lg.to_device(Borrowable(x), accelerator)
    assert_same(np.from_dlpack(there, device="cpu"), x)
    assert_same(lg.jit(lambda x: x.T, target=accelerator)(Borrowable(x)), x.T)


def test_bfloat16_passes_by_dlpack():
    x = floats(5).astype(bfloat16)
    assert (
        lg.jit(lambda x: x + x)(Borrowable(lg.to_device(x, "npu"))).tobytes() == (x + x).tobytes()
    )


def test_a_borrowed_array_is_written_in_place():
    x = floats(3)
    lg.jit(lambda x: x.fill(2))(Borrowable(x))
    assert x.tolist() == [2, 2, 2]


def test_what_cannot_go_on_a_device():
    with pytest.raises(lg.Error, match="has no device"):
        lg.to_device(floats(3), "cpu")
    with pytest.raises(lg.CompileError, match="object is not supported"):
        lg.to_device([None], "npu")
    with pytest.raises(TypeError, match=r"x\[...\] = y"):
        lg.to_device(floats(3), "npu")[0] = 1


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("make", [np.ma.masked_invalid, np.matrix])
def test_an_array_with_a_meaning_of_its_own_is_refused(make):
    with pytest.raises(TypeError, match="would lose its meaning"):
        lg.to_device(make(floats(2, 2)), "npu")


def test_the_pool_never_gives_out_a_byte_twice():
    pool, rng, held = Pool(Arena(1 << 20)), np.random.default_rng(0), {}
    for size in rng.integers(1, 100_000, 2000).tolist():
        while len(held) > 6:
            pool.release(address := int(rng.choice(list(held))))
            del held[address]
        try:
            start = pool.allocate(size)
        except MemoryError:
            continue
        assert 0 < start <= (1 << 20) - size
        assert all(start + size <= other or other + n <= start for other, n in held.items())
        held[start] = size
    for address in held:
        pool.release(address)
    assert pool.allocate(900_000)


def test_an_array_that_cannot_be_borrowed_says_why():
    class Guarded(Borrowable):
        def __dlpack__(self, **options):
            raise BufferError("detach it first")

    x = Guarded(floats(3))
    assert_same(lg.jit(lambda x: x.array * 2)(x), x.array * 2)
    with pytest.raises(lg.CompileError, match=r"cannot be borrowed \(detach it first\)"):
        lg.jit(np.sin)(x)


def test_a_read_only_array_of_another_library_is_not_written():
    x = np.broadcast_to(floats(3), (3,))
    with pytest.raises(ValueError, match="read-only"):
        lg.jit(lambda x: x.fill(2))(Borrowable(x))
