"""`as_strided` counts its offset from the start of the storage, not from its operand."""

import pytest
import torch

import loopgrad as lg
from helpers.torch_checks import assert_close, compiled, generated
from loopgrad import torch_backend

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fresh_dynamo")]


def read(x):
    return x.view(2, 3).as_strided((2, 2), (1, 1), 2) * 2


def scatter(x):
    return torch.as_strided_scatter(x, torch.ones(2), (2,), (1,), storage_offset=3) * 2


def write(x):
    x.as_strided((2,), (1,), 3).mul_(10)
    return x + 1


def read_what_was_written(x):
    return x.add_(1).as_strided((2,), (1,), 3) * 2


def assert_alike(run, eager, part):
    ours, theirs = torch.arange(12.0), torch.arange(12.0)
    assert_close((run(part(ours)), ours), (eager(part(theirs)), theirs))


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def loaded(function, **options):
    return torch_backend.load(torch.export.export(Model(function), (torch.ones(6),)), **options)


@pytest.mark.parametrize("function", [read, scatter, write, read_what_was_written])
@pytest.mark.parametrize("prepare", [compiled, loaded])
def test_a_slice_in_a_later_call(prepare, function):
    run = prepare(function, fallback=True)
    with generated():
        assert_alike(run, function, lambda base: base[:6].clone())
        assert_alike(run, function, lambda base: base[:6])
    with pytest.warns(lg.FallbackWarning, match="as_strided has an offset"):
        assert_alike(run, function, lambda base: base[2:8])


def test_a_slice_is_refused_without_fallback():
    with pytest.raises(lg.CompileError, match="as_strided has an offset"):
        loaded(read, fallback=False)(torch.arange(12.0)[2:8])


def test_a_slice_needs_no_fallback_if_its_own_storage_is_not_addressed():
    def function(x):
        return x.as_strided((2,), (2,)) + (x * 2).as_strided((2,), (1,), 3)

    run = compiled(function)
    with generated():
        assert_alike(run, function, lambda base: base[:6].clone())
        assert_alike(run, function, lambda base: base[2:8])
