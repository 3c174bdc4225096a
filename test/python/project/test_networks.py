"""The three networks in examples/, beside their PyTorch versions."""

import subprocess
import sys

import numpy as np
import pytest

import alphafold
import gnmt
import loopgrad as lg
import networks_torch
import pangu
from helpers.oracle import assert_same
from loopgrad.driver import compiler

pytestmark = pytest.mark.slow

TINY = {
    gnmt: gnmt.Size(width=8, vocabulary=7, length=6, batch=3),
    alphafold: alphafold.Size(width=8, layers=2, residues=5, sequences=3, memory="100KiB"),
    pangu: pangu.Size(width=8, layers=3, heads=2, vocabulary=11, length=5, batch=2),
}
each_network = pytest.mark.parametrize("network", TINY, ids=lambda each: each.__name__)


def arguments(network):
    """With no weight at its tidy start, where a wrong gradient could hide."""
    rng = np.random.default_rng(0)
    params = network.parameters(TINY[network], rng)
    params = {k: x + rng.normal(0, 0.1, x.shape).astype(x.dtype) for k, x in params.items()}
    return params, *network.batch(TINY[network], rng)


def check_gradients(network, target):
    params, *batch = arguments(network)
    memory = getattr(TINY[network], "memory", None)
    found = lg.value_and_grad(network.loss, memory=memory, target=target)(params, *batch)
    precise = {name: x.astype(float) for name, x in params.items()}
    reference = getattr(networks_torch, network.__name__)
    expected = networks_torch.value_and_grad(reference, precise, *batch)
    assert_same(found, expected, strict=False, rtol=2e-4)


@each_network
def test_gradients_match_pytorch_s(network):
    check_gradients(network, "cpu")


@pytest.mark.timeout(600)
@each_network
def test_gradients_on_an_accelerator(network, accelerator):
    check_gradients(network, accelerator)


@pytest.mark.parametrize(
    ("network", "size", "steps"),
    [
        (alphafold, alphafold.Size(width=16, layers=2, residues=12, sequences=4), 100),
        (pangu, pangu.Size(width=32, layers=3, vocabulary=16, length=12, batch=16), 300),
    ],
)
def test_the_loss_falls(network, size, steps):
    _, losses = network.train(size, steps)
    assert np.mean(losses[-10:]) < losses[0] / 5


def test_gnmt_learns_to_reverse_sentences_of_any_length_in_one_compile(monkeypatch):
    compiles, specialize = [], compiler.specialize
    monkeypatch.setattr(compiler, "specialize", lambda *x: compiles.append(x) or specialize(*x))
    size = gnmt.Size(width=32, vocabulary=10, length=8, batch=32)
    params, losses = gnmt.train(size, 500, rate=1e-2)
    assert np.mean(losses[-10:]) < losses[0] / 5
    translate, (source, lengths, *_) = (
        lg.jit(gnmt.translate),
        gnmt.batch(size, np.random.default_rng(1)),
    )
    steps = set()
    for longest in (5, 8):
        cut = np.where(np.arange(size.length)[:, None] < longest - 1, source, gnmt.END)
        args = params, cut, np.minimum(lengths, longest)
        assert_same(found := translate(*args), gnmt.translate(*args))
        steps.add(found[1])
    assert min(steps) < size.length and len(compiles) == 2
    assert np.mean(found[0][0] == source[lengths - 2, np.arange(size.batch)]) > 0.8


def test_recycling_stops_on_convergence_and_replays_within_its_budget():
    params, letters, distances = arguments(alphafold)
    fold = lg.jit(alphafold.fold)
    cycles = [fold(params | {"recycle": k * params["recycle"]}, letters)[1] for k in (0, 30)]
    assert cycles == [2, alphafold.MOST_CYCLES]
    gradient = lg.grad(alphafold.loss, memory=TINY[alphafold].memory)
    (budget,) = gradient.profile(params, letters, distances).budgets
    assert budget.peak_bytes <= 100 << 10 and any(loop.replayed for loop in budget.loops)


def test_the_options_of_a_script():
    options = [f"--{name}={value}" for name, value in TINY[pangu]._asdict().items()]
    printed = subprocess.check_output([sys.executable, pangu.__file__, *options, "--steps=3"])
    assert printed.endswith(b"in 3 steps.\n")
