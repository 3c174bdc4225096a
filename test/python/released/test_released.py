"""What a release let users store opens whole, and still does its job. README.md lists the files."""

import json
import runpy
import shutil
import sys

import numpy as np
import pytest

import loopgrad as lg
from helpers import suite
from helpers.oracle import assert_same
from helpers.paths import RELEASED
from loopgrad.cli.main import main
from loopgrad.porting import baselines
from loopgrad.runtime import load
from loopgrad.store import queries
from loopgrad.targets import registry

FILES = RELEASED / "0.1.0"
PROGRAM = runpy.run_path(str(FILES / "program.py"))
W, X, product = PROGRAM["W"], PROGRAM["X"], PROGRAM["product"]
PIN = (
    "order = [0, 1, 2], tiles = [0, 0, 0], unroll = [2, 2, 1], vector = 1, lanes = 8, "
    "parallel = [], stage = []"
)

# The share of pairs of trials that each model ranked correctly in its own release.
PAIRS = {"mlp": 0.9967, "trees": 0.98}

needs_avx2 = pytest.mark.skipif(
    sys.platform != "linux" or not registry.resolve("avx2").runs_here(),
    reason="it runs code for AVX2 on Linux",
)


@pytest.fixture(autouse=True)
def one_thread(empty_store, monkeypatch):
    """The number of threads is part of a machine's key."""
    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", "1")


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder. Gives its status and its JSON output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*words):
        status = main([*map(str, words), "--json"])
        output, errors = capsys.readouterr()
        assert output, errors
        return status, json.loads(output)

    return run


@pytest.fixture(params=["tuning.sqlite", "store.jsonl"])
def released_store(request, empty_store, command):
    if request.param == "store.jsonl":
        status, report = command("store", "import", FILES / "store.jsonl")
        assert (status, report["bad_lines"]) == (0, [])
    else:
        empty_store.parent.mkdir()
        shutil.copyfile(FILES / "tuning.sqlite", empty_store)


def test_a_store_opens_whole(released_store, command, tmp_path):
    status, report = command("store", "export", "again.jsonl")
    counts = [report[table] for table in ("kernels", "machines", "trials", "plans")]
    assert (status, counts) == (0, [1, 1, 25, 1])
    assert (tmp_path / "again.jsonl").read_bytes() == (FILES / "store.jsonl").read_bytes()
    (usable,) = queries.trials_in(queries.dump())
    assert len(usable.trials) == 25


def test_the_pin_applies_to_its_kernel(released_store):
    """Nothing is run, so this checks the kernel's key and the machine's on any CPU."""
    (kernel,) = lg.kernels(product, X, W, target="avx2")
    assert (kernel.key, kernel.source, kernel.plan) == ("32x48x48-ef57bdfa6db6", "pinned", PIN)
    assert "unroll = [2, 2, 1]" in lg.jit(product, target="avx2").lower(X, W).text("scheduled")


@needs_avx2
def test_the_pinned_plan_runs(released_store):
    np.testing.assert_allclose(lg.jit(product, target="avx2")(X, W), X @ W, atol=1e-6)


def test_the_trials_belong_to_their_kernel(released_store):
    factors = np.ones((96, 64), np.float32), np.ones((64, 80), np.float32)
    (kernel,) = lg.kernels(product, *factors, target="avx2")
    assert [each.key for each in queries.trials_in(queries.dump())] == [kernel.key]


@pytest.mark.parametrize("kind", ["mlp", "trees"])
def test_a_cost_model_imports_and_scores_the_store(command, kind):
    status, imported = command("model", "import", FILES / f"{kind}.npz")
    assert (status, imported["model"]) == (0, kind)
    status, report = command("model", "eval", FILES / "store.jsonl", "--model", kind)
    assert (status, report["file"]) == (0, imported["file"])
    assert [each["trials"] for each in report["kernels"]] == [25]
    assert report["pairs"] == pytest.approx(PAIRS[kind], abs=0.01)


def test_the_description_serves_as_a_target():
    target = str(FILES / "npu.toml")
    chip = registry.resolve(target)
    assert (chip.name, chip.cube_cores, chip.ub_bytes) == ("acme-x1", 8, 262144)
    np.testing.assert_allclose(lg.jit(product, target=target)(X, W), X @ W, atol=1e-6)


@pytest.mark.parametrize("target", [pytest.param("avx2", marks=needs_avx2), "npu", "opencl"])
def test_an_artifact_gives_its_gradient(target):
    expected = np.load(FILES / "settle-gradient.npy")
    found = load(FILES / f"settle-{target}.lgx")(W, X)
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("target", ["npu", "opencl"])
def test_an_artifact_without_preconditions_runs(target):
    artifact, x = load(RELEASED / "earlier" / f"pendulum-{target}.lgx"), suite.floats(2)
    assert_same(artifact(x, 200), lg.value_and_grad(suite.pendulum)(x, 200))


def test_the_record_opens_whole():
    baseline = baselines.read(FILES / "port.rec")
    assert set(baseline.operators) == {f"aten.{x}.default" for x in ("mm", "tanh", "permute")}
    np.testing.assert_array_equal(baseline.inputs, [X])
    np.testing.assert_allclose(baseline.outputs, [np.tanh(X @ W.T)], atol=1e-6)


@pytest.mark.slow
@needs_avx2
def test_the_record_serves_as_a_baseline(command):
    status, report = command(
        *("port", f"{FILES / 'program.py'}:build", "--target", "avx2", "--min-speed", 0),
        *("--phase", "precision,speed", "--baseline", FILES / "port.rec"),
    )
    assert (status, report["precision"]["native_side"]) == (0, "baseline")
    assert report["speed"]["native_seconds"] == 9.401699981026468e-05


@pytest.mark.slow
@needs_avx2
def test_only_versions_differ_from_the_lock(command):
    status, report = command(
        *("port", f"{FILES / 'program.py'}:build", "--target", "avx2"),
        *("--check-lock", FILES / "loopgrad.lock"),
    )
    assert [each for each in report["drift"] if each["section"] != "versions"] == []
    assert status == (3 if report["drift"] else 0)
