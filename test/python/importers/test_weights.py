"""Weights are packed once, and again whenever they have changed."""

import gc
import weakref

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from loopgrad.runtime.frozen import Layout
from torch_checks import assert_close, compiled

pytestmark = pytest.mark.usefixtures("fresh_dynamo")


@pytest.fixture
def packed(monkeypatch):
    seen, pack = [], Layout.pack
    monkeypatch.setattr(Layout, "pack", lambda self, array: seen.append(self) or pack(self, array))
    return seen


def _layer(memory, tmp_path):
    layer = torch.nn.Linear(200, 300)
    if memory == "file":
        save_file(layer.state_dict(), tmp_path / "weights")
        layer.load_state_dict(load_file(tmp_path / "weights"), assign=True)
    return layer


def _step(layer):
    layer.weight.grad = torch.ones_like(layer.weight)
    torch.optim.SGD([layer.weight], 0.1).step()


CHANGES = {
    "optimizer": _step,
    "in place": lambda layer: layer.weight.mul_(2),
    "one element through data": lambda layer: layer.weight.data[171, 33].add_(5),
    "through numpy": lambda layer: layer.weight.detach().numpy().__setitem__((299, 7), 9),
    "new data": lambda layer: setattr(layer.weight, "data", torch.randn(300, 200)),
    "new parameter": lambda layer: setattr(layer, "weight", torch.nn.Parameter(layer.weight + 1)),
    "state dict": lambda layer: layer.load_state_dict(torch.nn.Linear(200, 300).state_dict()),
    "bias": lambda layer: layer.bias.data.add_(1),
}


@pytest.mark.parametrize("memory", ["heap", "file"])
@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_a_change_is_seen(memory, change, tmp_path):
    layer, x = _layer(memory, tmp_path), torch.randn(8, 200)
    run = compiled(layer)
    for _ in range(3):
        assert_close(run(x), layer(x))
        CHANGES[change](layer)


@torch.no_grad()
def test_packing_happens_once_for_each_change(packed):
    layer, x = torch.nn.Linear(200, 300), torch.randn(8, 200)
    run = compiled(layer)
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
def test_memory_that_numpy_can_write_is_not_packed(packed):
    layer, x = torch.nn.Linear(200, 300), torch.randn(8, 200)
    view, run = layer.weight.detach().numpy(), compiled(layer)
    for _ in range(2):
        assert_close(run(x), layer(x))
        view[3, 4] += 1
    assert not packed


@torch.no_grad()
def test_packing_can_be_turned_off(packed):
    layer, x = torch.nn.Linear(200, 300), torch.randn(8, 200)
    assert_close(compiled(layer, pack=False)(x), layer(x))
    assert not packed


@torch.no_grad()
def test_two_weights_in_one_storage():
    both, x = torch.randn(2, 64, 64), torch.randn(8, 64)
    first, second = map(torch.nn.Parameter, both)
    runs = [compiled(lambda x, w: x @ w), compiled(lambda x, w: x @ w.t())]
    for _ in range(2):
        assert_close([runs[0](x, first), runs[1](x, second)], [x @ first, x @ second.t()])
        both.data[1, 2, 3] += 1


@torch.no_grad()
def test_a_misaligned_weight():
    memory = np.zeros(4 * 64 * 64 + 1, np.uint8)
    weight = torch.nn.Parameter(
        torch.frombuffer(memory, dtype=torch.float32, offset=1).view(64, 64)
    )
    weight.copy_(torch.randn(64, 64))
    x, expected = torch.randn(8, 64), weight.clone()
    assert_close(
        compiled(lambda x, w: (x @ w, w[3] * 2))(x, weight), (x @ expected, expected[3] * 2)
    )


@torch.no_grad()
def test_a_weight_is_not_kept_alive():
    weight, run = torch.nn.Parameter(torch.randn(64, 64)), compiled(lambda x, w: x @ w)
    run(torch.randn(8, 64), torch.nn.Parameter(weight.clone()))
    run(torch.randn(8, 64), weight)
    storage = weakref.ref(weight.untyped_storage())
    del weight
    gc.collect()
    assert storage() is None
