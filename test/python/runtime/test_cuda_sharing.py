"""Sharing CUDA memory with other libraries. The driver is a stand-in that computes nothing."""

import weakref

import numpy as np
import pytest

import loopgrad as lg
from helpers import mock_driver as driver
from loopgrad.runtime import device
from loopgrad.runtime.device import dlpack
from loopgrad.runtime.device.cuda import Cuda


@pytest.fixture
def memory(monkeypatch):
    monkeypatch.setitem(device._opened, "cuda", Cuda(driver))
    return lg.to_device(np.arange(12, dtype=np.float32), "sm_80")


class View:
    """Another library's view of four elements."""

    def __init__(self, memory, start):
        self.memory, self.address = memory, memory._address + 4 * start

    def __dlpack_device__(self):
        return dlpack.CUDA, 0

    def __dlpack__(self, **_):
        return dlpack.export(self, self.address, (dlpack.CUDA, 0), (4,), self.memory.dtype)


def bump_and_sum(x, y):
    x += 100
    return y.sum()


def test_an_unaligned_view_is_shared_and_not_copied(memory):
    lg.to_device(View(memory, 1), "sm_80")[...] = -1
    assert np.asarray(memory)[:6].tolist() == [0, -1, -1, -1, -1, 5]


def test_kernels_get_an_aligned_copy_of_an_unaligned_view(memory):
    view = View(memory, 1)
    lg.jit(np.sin, target="sm_80")(view)
    assert view.address not in driver.last_words


def test_overlapping_views_are_refused_if_one_is_written(memory, tmp_path):
    compiled = lg.jit(bump_and_sum, target="sm_80")
    compiled(View(memory, 0), View(memory, 4))
    with pytest.raises(lg.CompileError, match="shares memory"):
        compiled(View(memory, 0), View(memory, 3))
    compiled.export(tmp_path / "a.lgx", *np.ones((2, 4), np.float32))
    with pytest.raises(ValueError, match="shares memory"):
        lg.runtime.load(tmp_path / "a.lgx")(View(memory, 3), View(memory, 0))


def test_borrowed_memory_goes_back_after_its_kernels_have_run(memory):
    compiled, given, queued = lg.jit(np.sin, target="sm_80"), [View(memory, 0)], []
    compiled(View(memory, 4))
    weakref.finalize(given[0], lambda: queued.append(driver.launches - driver.finished))
    compiled(given.pop())
    assert queued == [0]


@pytest.mark.parametrize("stream, waits", [(dlpack.LEGACY_STREAM, 0), (0x5000, 1)])
def test_memory_lent_to_another_stream_is_reused_only_once_that_is_idle(memory, stream, waits):
    before = driver.idle_waits
    dlpack.Borrowed(lg.to_device(np.ones(4), "sm_80").__dlpack__(stream=stream))
    lg.to_device(np.ones(4), "sm_80")
    assert driver.idle_waits - before == waits


def test_the_thread_keeps_its_context(memory, monkeypatch):
    monkeypatch.setattr(driver, "context", 7)
    np.asarray(lg.jit(np.sin, target="sm_80")(memory))
    assert driver.context == 7
