"""The NPU's units, its simulator's checks, and new chips."""

import json
import re

import numpy as np
import pytest

import loopgrad as lg
from helpers import suite
from helpers.devices import described, device_of, use_of
from helpers.oracle import assert_same, check
from helpers.paths import ROOT
from helpers.suite import CASES, floats
from loopgrad.ir import enums, walk
from loopgrad.ir.builder import Builder
from loopgrad.targets import registry
from loopgrad.targets.npu.lowering import assembly

MATRICES = floats(256, 256).astype(np.float16), floats(256, 256, seed=1).astype(np.float16)


def simulated(function, *args, target="npu"):
    return use_of(lg.jit(function, target=target), *args).simulation


def test_a_product_runs_on_the_cube_at_its_rate():
    seen = simulated(np.matmul, *MATRICES)
    assert seen.instructions["cube"] >= 24 and not seen.instructions["vector"]
    assert seen.busy["cube", "cube"] * 24 * seen.cycles == pytest.approx(16**3)
    wide = simulated(np.matmul, *(x.astype(np.float32) for x in MATRICES))
    assert wide.busy["cube", "cube"] * 24 * wide.cycles == pytest.approx(4 * 16**3)
    assert seen.instructions["scalar"] < 256 * 256


def test_the_work_around_a_product_runs_on_the_vector_unit():
    seen = simulated(suite.layer, *CASES["layer"].args)
    assert seen.instructions["cube"] and seen.instructions["vector"]
    assert seen.instructions["scalar"] < 40 * 72


def test_element_wise_work_runs_on_the_vector_unit_at_its_rate():
    x = floats(1 << 20)
    seen = simulated(np.add, x, x + 1)
    assert seen.busy["vector", "vector"] * 48 * seen.cycles == pytest.approx(x.size / 64, rel=0.02)
    assert seen.global_bytes == 3 * x.nbytes and seen.instructions["scalar"] < x.size / 100


def test_a_sigmoid_takes_four_instructions_and_is_accurate_in_both_tails():
    x = np.r_[np.linspace(-100, 100, 4093), np.inf, -np.inf, np.nan].astype(np.float32)
    counts = [simulated(f, x).instructions["vector"] for f in (lg.nn.sigmoid, np.exp)]
    assert counts[0] == counts[1] + 3
    found = lg.jit(lg.nn.sigmoid, target="npu")(x)
    np.testing.assert_allclose(found, lg.nn.sigmoid(x.astype(float)), rtol=3e-7, atol=3e-45)


def test_a_sigmoid_s_derivative_is_accurate_in_both_tails():
    x = np.linspace(-80, 80, 641, dtype=np.float32)
    slope = lg.grad(lambda x: np.sum(lg.nn.sigmoid(x)), target="npu")(x)
    np.testing.assert_allclose(slope, 0.25 / np.cosh(x.astype(float) / 2) ** 2, rtol=1e-5)


def test_a_resident_loop_uses_the_vector_unit():
    seen = simulated(suite.rnn, *CASES["rnn, small"].args)
    assert seen.instructions["vector"] >= 3 * 30


@pytest.mark.slow
def test_double_buffering_saves_cycles(empty_store):
    compiled, x = lg.jit(np.add, target="npu-310b"), floats(1 << 18)
    doubled = use_of(compiled, x, x + 1).simulation.cycles
    lg.pin(*lg.kernels(compiled, x, x + 1), stage=[])
    assert use_of(compiled, x, x + 1).simulation.cycles > 1.5 * doubled


@pytest.mark.parametrize(
    "function, args", [(np.matmul, MATRICES), (lg.nn.softmax, [floats(300, 700)])]
)
def test_timing_alone_gives_the_same_cycles(function, args):
    whole = simulated(function, *args)
    with device_of("npu").only_timing():
        skipped = simulated(function, *args)
    assert (skipped.cycles, skipped.busy) == (whole.cycles, whole.busy)


def edited(monkeypatch, edit):
    """`edit` gets the ops of each finished program."""
    assemble = assembly.assemble

    def changed(module):
        edit([op for op in walk.nested(walk.body(module)) if op.name.startswith("npu.")])
        return assemble(module)

    monkeypatch.setattr(assembly, "assemble", changed)


def flags(code, *names, pipes=("mte2", "vector")):
    found = (op for op in code if op.name.removeprefix("npu.") in names)
    return [op for op in found if (enums.get(op, "source"), enums.get(op, "destination")) == pipes]


@pytest.mark.parametrize(
    "names, pipes, problem",
    [
        (["set_flag", "wait_flag"], ("mte2", "vector"), "a race: the read of .* ub by vector"),
        (["set_flag", "wait_flag"], ("vector", "mte2"), "a race: .* ub by .* has no flag after"),
        (
            ["set_flag"],
            ("mte2", "vector"),
            "a deadlock: nothing will set .*flag . from mte2 to vector",
        ),
        (["wait_flag"], ("vector", "mte3"), "a race|set twice"),
    ],
)
def test_a_deleted_flag_is_found(monkeypatch, empty_store, tmp_path, names, pipes, problem):
    edited(monkeypatch, lambda code: [op.erase() for op in flags(code, *names, pipes=pipes)])
    with pytest.raises(lg.SimulatorError, match=problem):
        lg.jit(np.exp, target=described(tmp_path, "npu-310b"))(floats(1 << 18))


def test_an_address_out_of_range_is_found(monkeypatch, empty_store):
    def move(code):
        transfer = next(op for op in code if op.name == "npu.dma")
        with Builder(walk.body(code[0])) as b:
            transfer.operands[0] = b.index.value(1 << 40)

    edited(monkeypatch, move)
    with pytest.raises(lg.SimulatorError, match=r"out of range: byte \d+ of global memory"):
        lg.jit(lambda x: np.cos(x), target="npu")(floats(500))


def test_arrays_of_float64_are_refused_at_their_line():
    def mixed(x):
        y = x * 2
        return y + np.ones(3)

    with pytest.raises(lg.CompileError, match=r"(?s)no arrays of float64.*np.ones\(3\)"):
        lg.jit(mixed, target="npu")(floats(3))
    with pytest.raises(lg.CompileError, match="no arrays of float64"):
        lg.grad(np.sum, target="npu")(np.ones(3))


def test_python_scalars_keep_64_bits():
    def creep(x, step):
        total, count = 1.0, 2**53
        while total < 1 + 50 * step + x[0]:
            total, count = total + step, count + 1
        return total, count

    found = lg.jit(creep, target="npu")(np.float32([0]), 1e-6)
    assert found == creep(np.float32([0]), 1e-6) and type(found[0]) is float


def test_tiles_shrink_until_all_live_values_fit(tmp_path):
    def many(x):
        terms = [np.sin(x * k) for k in (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12)]
        return sum(terms) * np.prod(terms[:1], axis=0) + terms[-1] * sum(t * t for t in terms)

    check(many, floats(50_000), target=described(tmp_path, "npu-310b", ub_bytes=32768))


def test_a_profile_shows_the_pipes_and_writes_a_trace(tmp_path):
    profile = lg.jit(suite.layer, target="npu").profile(*CASES["layer"].args)
    assert re.search(r"Busy on cube cores: .*mte1 \d+%.*cube \d+%", str(profile))
    profile.device.simulation.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {x["args"]["name"] for x in events if x["name"] == "thread_name"}
    assert tracks == {"mte1", "mte2", "mte3", "cube", "vector", "fix"}
    end = max(x["ts"] + x["dur"] for x in events if x["ph"] == "X")
    assert 0.5 < end / 1e6 / profile.seconds <= 1


@pytest.mark.parametrize(
    "name", ["product, prime", "layer norm", "reductions, tall", "lstm", "budget, while"]
)
def test_the_manual_s_third_npu(tmp_path, name):
    manual = (ROOT / "docs" / "hardware.md").read_text()
    (path := tmp_path / "edge.toml").write_text(
        re.findall(r'```toml\n([^`]*"npu"[^`]*)```', manual)[0]
    )
    function, args, derive = CASES[name]
    program = derive(function) if derive else function
    assert_same(lg.jit(program, target=path)(*args), lg.jit(program)(*args))
    cores = max(use_of(lg.jit(program, target=path), *args).launches)[0]
    assert cores <= registry.resolve(str(path)).vector_cores == 6


@pytest.mark.parametrize(
    "like, changes, problem",
    [
        ("npu-910b", {"l0a_bytes": 65000}, "'l0a_bytes' must be a multiple of 512, not 65000"),
        ("npu-910b", {"cube_cores": 0}, "'cube_cores' must be from 1 to 1024, not 0"),
        ("npu-910b", {"ub_size": 1}, "'ub_size' is not a field"),
        ("sm_80", {"chip": "sm_1"}, "'chip' must be one of sm_75"),
        ("sm_80", {"api": "metal"}, "'api' must be one of opencl, cuda, not 'metal'"),
    ],
)
def test_a_bad_description_names_the_file_the_key_and_the_reason(tmp_path, like, changes, problem):
    path = described(tmp_path, like, **changes)
    with pytest.raises(lg.Error, match=f"{re.escape(path)}: {problem}"):
        lg.jit(np.sin, target=path)(floats(3))
