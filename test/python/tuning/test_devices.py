"""The tuner on accelerators."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.devices import use_of
from helpers.oracle import assert_same
from helpers.suite import floats
from loopgrad.store import exchange, queries
from loopgrad.targets import registry
from loopgrad.tuning import training

MATRICES = floats(300, 500).astype(np.float16), floats(500, 700).astype(np.float16)


def tune(*args, **options):
    return lg.tune(*args, progress=False, table=False, **options)


@pytest.mark.slow
def test_a_tuned_plan_saves_the_cycles_that_it_promises(empty_store):
    compiled = lg.jit(np.matmul, target="npu")
    expected, before = compiled(*MATRICES), use_of(compiled, *MATRICES).simulation.cycles
    result = tune(compiled, *MATRICES, trials=40)
    after = use_of(compiled, *MATRICES).simulation.cycles
    assert (result.machine, result.trials, result.failed) == ("npu-910b, simulated", 40, 0)
    assert after < before and result.speedup == pytest.approx(before / after, rel=0.02)
    assert_same(compiled(*MATRICES), expected, rtol=1e-3)
    assert lg.kernels(compiled, *MATRICES, target="npu-310b")[0].source == "default"


@pytest.mark.slow
def test_a_whole_gradient_is_tuned(empty_store):
    def loss(w, x):
        for _ in range(3):
            x = np.tanh(x @ w)
        return np.sum(x * x)

    slope, args = lg.grad(loss, target="npu"), (floats(96, 96, scale=0.1), floats(800, 96))
    result = tune(slope, *args, trials=32)
    assert result.failed == 0 and sum(each.trials > 0 for each in result.kernels) > 1
    assert_same(slope(*args), lg.grad(loss)(*args))


@pytest.mark.slow
def test_one_npu_learns_from_another(empty_store):
    other = registry.resolve("npu-310b").machine(1)
    assert training.start_for(other, "mlp") is None
    tune(np.matmul, *MATRICES, target="npu", trials=48, search="random")
    tune(np.matmul, *MATRICES, target="npu-310b", trials=48, search="random")
    (record,) = queries.trials_in(queries.dump(other))
    assert training.evaluate(training.start_for(other, "mlp"), record).pairs > 0.75


@pytest.mark.slow
def test_opencl(empty_store):
    a, b = floats(96, 128), floats(128, 160)
    result = tune(np.matmul, a, b, target="opencl", trials=3)
    assert (result.trials, result.failed) == (3, 0) and result.before > 0
    assert_same(lg.jit(np.matmul, target="opencl")(a, b), a @ b)


@pytest.mark.slow
def test_an_accelerator_s_trials_are_exported_and_read_back(empty_store, tmp_path):
    tune(np.matmul, *MATRICES, target="npu", trials=8)
    (path := tmp_path / "store.jsonl").write_bytes(exchange.to_bytes(queries.dump(), path))
    rows, problems = exchange.read([path])
    assert not problems and queries.trials_in(rows) == queries.trials_in(queries.dump())


@pytest.mark.parametrize("name", registry.files())
def test_a_machine_s_key_gives_it_back(name):
    known = registry.resolve(name).machine(1)
    assert registry.parse_machine(str(known)) == known


def test_the_keys_of_accelerators_stay_as_they_were_released():
    keys = [str(registry.resolve(name).machine(1)) for name in ("sm_80", "npu-310b")]
    assert keys == [
        "gpu/sm_80/cuda/108/256/49152/true/true/sm_80/false/0",
        "npu/npu-310b/1/1/262144/1048576/65536/65536/131072/256/4/128/3072/256/500/30/4096/1000",
    ]
