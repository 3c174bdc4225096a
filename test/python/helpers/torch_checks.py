"""Comparing compiled PyTorch models with eager ones."""

import contextlib
import copy

import torch
from torch.utils import _pytree as pytree

import loopgrad as lg
from loopgrad.importers.region import Region


def compiled(model, **options):
    options = {"fallback": False} | options
    return torch.compile(model, backend="loopgrad", fullgraph=True, options=options)


@contextlib.contextmanager
def generated():
    """Asserts that generated code ran, and that nothing fell back."""
    with lg.routes() as ran:
        yield ran
    assert ran.generated and not ran.fallback


def assert_close(found, expected, tolerance=1e-5):
    for ours, theirs in zip(*map(pytree.tree_leaves, (found, expected)), strict=True):
        is_real = torch.is_tensor(theirs) and theirs.is_floating_point() and theirs.numel()
        scale = max(1, theirs.abs().max().item()) if is_real else 0
        torch.testing.assert_close(
            ours, theirs, rtol=tolerance * bool(scale), atol=tolerance * scale
        )


def assert_trains_alike(model, x, steps=2):
    """The same outputs, gradients and buffers, step after step."""
    copied, seen = copy.deepcopy(model), []
    with generated():
        for module, run in ((copied, compiled(copied)), (model, model)):
            optimizer = torch.optim.SGD(module.parameters(), 0.1)
            torch.manual_seed(0)
            for _ in range(steps):
                optimizer.zero_grad()
                outputs = pytree.tree_leaves(run(x))
                sum(y.sin().mean() for y in outputs).backward()
                optimizer.step()
            seen.append((outputs, [p.grad for p in module.parameters()], [*module.buffers()]))
    assert_close(*seen)


def ir_of(call, stage="input"):
    texts = []

    def note(step, given):
        if isinstance(step.run, Region):
            arguments = step.run.arguments(given)
            texts.append(step.run.compiled_for(arguments).lower(*arguments).text(stage))

    call.runner.run(call.inputs, note)
    return "".join(texts)
