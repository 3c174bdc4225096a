"""The reasons that the PyTorch backend gives for compiling again."""

import logging

import pytest
import torch

import loopgrad as lg


@pytest.fixture(autouse=True)
def log(caplog):
    torch._dynamo.reset()
    caplog.set_level(logging.INFO, "loopgrad")


def reasons(caplog):
    found = [each.getMessage() for each in caplog.records if each.name == "loopgrad"]
    caplog.clear()
    return found


@pytest.mark.slow
def test_a_new_graph_a_replacement_and_an_overlap(caplog):
    def update(x, y):
        x.add_(torch.sin(y))

    compiled, x = torch.compile(update, backend="loopgrad", dynamic=False), torch.zeros(6)
    compiled(x[:3], torch.ones(3))
    assert reasons(caplog) == []
    compiled(x[:4], torch.ones(4))
    (reason,) = reasons(caplog)
    assert "update (" in reason and reason.endswith("[dynamo-guards]")
    with lg.replace_operator("aten.sin", torch.cos):
        compiled(x[:4], torch.ones(4))
    assert "aten.sin.default changed route from generated to replaced" in reasons(caplog)[0]
    compiled(x[:4], x[1:5])
    assert "overlap, and one is written [aliasing]" in reasons(caplog)[0]


@pytest.mark.slow
def test_a_weight_that_is_no_longer_frozen(caplog):
    model, x = torch.nn.Linear(4, 4, bias=False), torch.ones(2, 4)
    compiled = torch.compile(model, backend="loopgrad", options={"pack": True})
    with torch.no_grad():
        compiled(x)
        model.share_memory()
        torch.testing.assert_close(compiled(x), model(x))
    assert reasons(caplog)[0].endswith("to (frozen nothing) [argument-spec]")


@pytest.mark.slow
def test_a_region_that_is_refused(caplog, monkeypatch):
    def refuse(*_):
        raise lg.CompileError("no code for this")

    def function(x):
        return torch.cos(torch.sin(x))

    monkeypatch.setattr("loopgrad.importers.tracing.evaluate", refuse)
    compiled, x = torch.compile(function, backend="loopgrad", dynamic=True), torch.ones(3)
    with pytest.warns(lg.FallbackWarning):
        torch.testing.assert_close(compiled(x), function(x))
    first, second, *_ = reasons(caplog)
    assert first.endswith("it needs static shapes, since no code for this [symbolic-extents]")
    assert second.endswith("so it is split up: no code for this [routes]")
