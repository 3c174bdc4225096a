"""A graph that writes one input while another shares its memory."""

import numpy as np
import pytest
import torch

import loopgrad as lg
from helpers.torch_checks import assert_close, compiled, generated
from loopgrad import torch_backend

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fresh_dynamo")]


def shift(x, y):
    x.add_(100)
    return x * y


PARTS = {
    "apart": lambda base: (base[:4].clone(), base[4:8].clone()),
    "neighbours": lambda base: (base[:4], base[4:8]),
    "ahead": lambda base: (base[:4], base[1:5]),
    "further ahead": lambda base: (base[:4], base[3:7]),
    "behind": lambda base: (base[5:9], base[3:7]),
}


def assert_alike(run, eager, parts):
    ours, theirs = torch.arange(12.0), torch.arange(12.0)
    assert_close((run(*parts(ours)), ours), (eager(*parts(theirs)), theirs))


@pytest.mark.parametrize("first", ["apart", "neighbours", "ahead"])
def test_any_overlap_can_follow_any_other(first):
    run = compiled(shift)
    with generated():
        for name in (first, *PARTS):
            assert_alike(run, shift, PARTS[name])


@pytest.mark.parametrize("first", ["apart", "ahead"])
def test_overlap_with_open_extents(first):
    run = torch.compile(shift, backend="loopgrad", dynamic=True, options={"fallback": False})
    for parts in (PARTS[first], lambda x: (x[:6], x[6:]), lambda x: (x[:7], x[2:9])):
        assert_alike(run, shift, parts)


def test_interleaved_views_share_one_compile():
    run = compiled(shift)
    for k in range(11):  # More than the ways of overlapping that are compiled.
        assert_alike(run, shift, lambda x, k=k: (x.view(1, 12)[:, k], x.view(1, 12)[:, k + 1]))
    for k in range(10):
        ours, theirs = torch.arange(36.0).view(3, 12), torch.arange(36.0).view(3, 12)
        assert_close(run(ours[:, k], ours[:, 11]), shift(theirs[:, k], theirs[:, 11]))


@pytest.mark.parametrize("first", ["apart", "behind"])
def test_gradients_through_overlapping_inputs(first):
    def slope(function, parts):
        leaf = torch.arange(12.0, requires_grad=True)
        found = function(*parts(base := leaf * 2))
        return found, base, torch.autograd.grad(found.sum() + base.sum(), leaf)

    run = compiled(shift)
    for name in (first, "ahead", "apart"):
        assert_close(slope(run, PARTS[name]), slope(shift, PARTS[name]))


def test_an_input_that_overlaps_a_written_buffer():
    class Decay(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.state = torch.nn.Buffer(torch.arange(6.0))

        def forward(self, x):
            self.state.mul_(0.5)
            return x + 1

    ours, theirs = Decay(), Decay()
    run = compiled(ours)
    assert_close(run(torch.ones(3)), theirs(torch.ones(3)))
    assert_close(run(ours.state[2:5]), theirs(theirs.state[2:5]))


def test_results_that_are_views_of_overlapping_inputs():
    def f(x, y):
        return x.neg_(), y[1:], x[::2]

    run = compiled(f)
    for name in ("ahead", "behind", "apart"):
        assert_alike(run, f, PARTS[name])
    run(*PARTS["behind"](base := torch.ones(12)))[1].zero_()
    assert base.tolist() == [1, 1, 1, 1, 0, 0, 0, -1, -1, 1, 1, 1]


def _as_two_types(base):
    return base[:4], base[2:6].view(torch.int32)


def _through_numpy(base):
    return [torch.from_numpy(np.asarray(base)[k : k + 4]) for k in (0, 2)]


@pytest.mark.parametrize("parts", [_as_two_types, _through_numpy])
def test_overlap_that_pytorch_cannot_trace_falls_back(parts):
    with pytest.warns(lg.FallbackWarning, match="overlaps another"):
        assert_alike(compiled(shift, fallback=True), shift, parts)
    base = torch.zeros(12)
    with pytest.raises(lg.CompileError, match="overlaps another"):
        compiled(shift)(*parts(base))
    assert not base.any()


def test_overlap_in_an_exported_program():
    module = type("Shift", (torch.nn.Module,), {"forward": lambda _, x, y: shift(x, y)})()
    run = torch_backend.load(torch.export.export(module, (torch.ones(4), torch.ones(4))))
    with generated():
        assert_alike(run, shift, PARTS["neighbours"])
    with pytest.warns(lg.FallbackWarning, match="overlaps another"):
        assert_alike(run, shift, PARTS["ahead"])
