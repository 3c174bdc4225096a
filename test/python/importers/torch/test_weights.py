"""Weights are read in each call, or on request packed once for each change."""

import gc
import re
import weakref

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from helpers.torch_checks import assert_close, compiled, ir_of
from loopgrad.importers import runner
from loopgrad.runtime.frozen import Layout

pytestmark = pytest.mark.usefixtures("fresh_dynamo")


@pytest.fixture
def packed(monkeypatch):
    seen, pack = [], Layout.pack
    monkeypatch.setattr(Layout, "pack", lambda self, array: seen.append(self) or pack(self, array))
    return seen


def _step(layer, **options):
    layer.weight.grad = torch.randn_like(layer.weight)
    torch.optim.Adam([layer.weight], 0.1, **options).step()


def _offload(layer):
    storage = layer.weight.untyped_storage()
    size = storage.nbytes()
    storage.resize_(0)
    storage.resize_(size)
    layer.weight.data.normal_()


CHANGES = {
    "optimizer": _step,
    "fused optimizer": lambda layer: _step(layer, fused=True),
    "one element in place": lambda layer: layer.weight[171, 33].add_(5),
    "all through data": lambda layer: layer.weight.data.mul_(2),
    "new data": lambda layer: setattr(layer.weight, "data", torch.randn(300, 200)),
    "new parameter": lambda layer: setattr(layer, "weight", torch.nn.Parameter(layer.weight + 1)),
    "state dict": lambda layer: layer.load_state_dict(torch.nn.Linear(200, 300).state_dict()),
    "offloading": _offload,
    "bias": lambda layer: layer.bias.data.add_(1),
}


@pytest.mark.parametrize("pack", [False, True])
@torch.no_grad()
def test_a_change_is_seen(pack):
    layer, x = torch.nn.Linear(200, 300), torch.randn(8, 200)
    run = compiled(layer, pack=pack)
    for name, change in CHANGES.items():
        run(x)
        change(layer)
        torch.testing.assert_close(run(x), layer(x), rtol=1e-4, atol=1e-4, msg=name)
        assert not torch._C._is_cow_tensor(layer.weight)


@pytest.mark.parametrize("target", ["cpu", "npu"])
@torch.no_grad()
def test_by_default_even_an_untracked_write_is_seen(packed, target):
    layer, x = torch.nn.Linear(20, 30), torch.randn(8, 20)
    run, earlier = compiled(layer, target=target), np.from_dlpack(layer.weight.detach())
    for view in (layer.weight.data, earlier, layer.weight.detach().numpy()):
        run(x)
        view[3, 4] += 1
        assert_close(run(x), layer(x))
    assert not packed


@pytest.mark.parametrize("pack", [False, True])
@torch.no_grad()
def test_a_freed_weight_raises(pack):
    run = compiled(layer := torch.nn.Linear(200, 300), pack=pack)
    run(x := torch.randn(8, 200))
    layer.weight.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="storage"):
        run(x)


@torch.inference_mode()
def test_a_weight_without_a_version_is_packed(packed):
    layer, x = torch.nn.Linear(200, 300), torch.randn(8, 200)
    run = compiled(layer, pack=True)
    for _ in range(2):
        assert_close(run(x), layer(x))
        layer.weight.neg_()
    assert packed


@torch.no_grad()
def test_packing_happens_once_for_each_change(packed):
    layer, x = torch.nn.Linear(200, 300), torch.randn(8, 200)
    run = compiled(layer, pack=True)
    run(x)
    first = len(packed)
    for rows in (8, 8, 9, 30):
        assert_close(run(x := torch.randn(rows, 200)), layer(x))
    assert len(packed) == first > 0
    layer.weight.data.neg_()
    for _ in range(2):
        assert_close(run(x), layer(x))
    assert len(packed) == 2 * first


@torch.no_grad()
def test_shared_memory_is_not_packed_but_a_mapped_file_is(packed, tmp_path):
    layer, x = torch.nn.Linear(200, 300), torch.randn(8, 200)
    run = compiled(layer, pack=True)
    run(x)
    packed.clear()
    layer.weight.detach().numpy()[3, 4] += 1
    assert_close(run(x), layer(x))
    layer.weight.data = torch.randn(300, 200).share_memory_()
    assert_close(run(x), layer(x))
    assert not packed
    save_file(layer.state_dict(), tmp_path / "weights")
    layer.load_state_dict(load_file(tmp_path / "weights"), assign=True)
    assert_close(run(x), layer(x))
    assert packed


@torch.no_grad()
def test_two_weights_in_one_storage():
    both, x = torch.randn(2, 64, 64), torch.randn(8, 64)
    first, second = map(torch.nn.Parameter, both)
    runs = [compiled(lambda x, w: x @ w, pack=True), compiled(lambda x, w: x @ w.t(), pack=True)]
    for _ in range(2):
        assert_close([runs[0](x, first), runs[1](x, second)], [x @ first, x @ second.t()])
        both[1, 2, 3] += 1


@torch.no_grad()
def test_a_misaligned_weight():
    memory = np.zeros(4 * 64 * 64 + 1, np.uint8)
    weight = torch.nn.Parameter(
        torch.frombuffer(memory, dtype=torch.float32, offset=1).view(64, 64)
    )
    weight.copy_(torch.randn(64, 64))
    x, expected = torch.randn(8, 64), weight.clone()
    assert_close(
        compiled(lambda x, w: (x @ w, w[3] * 2), pack=True)(x, weight),
        (x @ expected, expected[3] * 2),
    )


@torch.no_grad()
def test_a_weight_is_not_kept_alive():
    weight, run = torch.nn.Parameter(torch.randn(64, 64)), compiled(lambda x, w: x @ w, pack=True)
    run(torch.randn(8, 64), torch.nn.Parameter(weight.clone()))
    run(torch.randn(8, 64), weight)
    storage = weakref.ref(weight.untyped_storage())
    del weight
    gc.collect()
    assert storage() is None


@torch.no_grad()
def test_filters_are_turned_once_in_a_call():
    layer, x = torch.nn.Conv2d(96, 128, 3, padding=1), torch.randn(2, 96, 5, 5)
    with runner.recording() as calls:
        assert_close(compiled(layer)(x), layer(x))
    assert re.search(
        r"memref\.alloc\(\) : memref<\d+x3x3x96x\d+xf32>", ir_of(calls[0], "scheduled")
    )
