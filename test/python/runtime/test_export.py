"""Artifacts, and loading them where the compiler is not."""

import collections
import json
import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import loopgrad as lg
from helpers import suite
from helpers.oracle import assert_same
from helpers.suite import floats
from loopgrad.runtime import _native, _simulator, load
from loopgrad.targets import registry

Pair = collections.namedtuple("Pair", "low high")
WEIGHTS = floats(4, 4)


def program(state, steps, *, mode):
    x, trail = state["x"], []
    for _ in range(steps):
        x[:] = np.tanh(WEIGHTS @ x) * state["gain"]
        trail.append(x.max())
    return {"range": Pair(x.min(), x.max()), "trail": trail, "mode": mode, "last": x[steps]}


def arguments(seed, steps):
    return {"x": floats(4, seed=seed), "gain": 0.5 + seed}, steps


@pytest.fixture
def path(tmp_path):
    return tmp_path / "program.lgx"


@pytest.mark.parametrize("target", ["cpu", "opencl", "npu"])
def test_an_artifact_does_what_its_function_does(path, target):
    lg.jit(program, target=target).export(path, *arguments(0, 1), mode="fast")
    ours, theirs, artifact = arguments(1, 3), arguments(1, 3), load(path)
    found, expected = artifact(*ours, mode="fast"), program(*theirs, mode="fast")
    assert found["range"]._fields == Pair._fields
    assert_same(found | {"range": Pair(*found["range"])}, expected)
    assert_same(ours, theirs)
    with pytest.raises(IndexError, match=r"(?s)out of bounds.*test_export.py"):
        artifact(*arguments(1, 9), mode="fast")


@pytest.mark.parametrize(
    "args, mode, problem",
    [
        (
            ({"x": floats(5), "gain": 1.0}, 1),
            "fast",
            r"args\[0\]\['x'\] must be an array of float32\[4\], not float32\[5\]",
        ),
        (({"x": np.ones(4), "gain": 1.0}, 1), "fast", r"not float64\[4\]"),
        (({"x": floats(4)}, 1), "fast", "must be a dict with the keys"),
        (arguments(0, 1.5), "fast", r"args\[1\] must be an integer, not 1.5"),
        (arguments(0, 1)[:1], "fast", "length 2"),
        (arguments(0, 1), "slow", "was 'fast' when this was exported, and cannot be 'slow'"),
        (arguments(0, 1), np.str_("fast"), r"was the str 'fast' .* cannot be np.str_\('fast'\)"),
    ],
)
def test_other_arguments_are_refused(path, args, mode, problem):
    lg.jit(program, target="npu").export(path, *arguments(0, 1), mode="fast")
    with pytest.raises(TypeError, match=problem):
        load(path)(*args, mode=mode)


LISTED = [1.0]


def described(x):
    return isinstance(x, int)


@pytest.mark.parametrize(
    "function, first, later, problem",
    [
        (lambda d: [*d.values()], ({"u": 1, "v": 2},), ({"v": 2, "u": 1},), "in that order"),
        (lambda d: [*d], ({1: 0},), ({1.0: 0},), r"keys \[1\], not \[1.0\]"),
        (lambda d: d["u"], ({"u": 1},), (collections.Counter(u=1),), "a dict, not a Counter"),
        (lambda xs: xs + xs, ([1],), ((1,),), "must be a list, not a tuple"),
        (
            lambda p: p.low,
            (Pair(1, 2),),
            (collections.namedtuple("Pair", "high low")(1, 2),),
            r"Pair\(low, high\), not a Pair\(high, low\)",
        ),
        (lambda a, b: a.append(2.0), ([1.0], [1.0]), (LISTED, LISTED), "cannot be the same"),
        (lambda a, b: a.append(2.0), (LISTED, LISTED), ([1.0], [1.0]), "must be the same"),
        (lambda k: k * k, (np.int32(1),), (100_000,), "type np.int32, not 100000"),
        (np.log, (np.float32(1),), (1e-60,), "type np.float32, not 1e-60"),
        (lambda k: k % 2, (1.0,), (2**53 + 1,), "must be a float"),
        (lambda x, k: x * k, (floats(2), 1.0), (floats(2), np.float64(1e-60)), "own float"),
        (described, (1.0,), (1,), "must be a float, not 1"),
        (lambda k: k + k, (True,), (np.True_,), "own bool, not np.True_"),
        (np.sum, (np.ones(2),), (np.ma.ones(2),), r"float64\[2\], not a MaskedArray"),
        (np.sum, (1.0,), (np.ma.array(1.0),), "a float, not a MaskedArray"),
    ],
)
def test_a_call_that_would_give_other_values_is_refused(path, function, first, later, problem):
    lg.jit(function, target="opencl").export(path, *first)
    with pytest.raises(TypeError, match=problem):
        load(path)(*later)


def test_what_can_differ_from_the_exported_call(path):
    lg.jit(lambda x, *, gain, k: WEIGHTS * gain + x * k).export(path, WEIGHTS, gain=1.0, k=1)
    assert_same(load(path)(x := floats(4, 4, seed=1), k=3, gain=2), WEIGHTS * 2 + x * 3)
    lg.jit(lambda **named: [*named.values()]).export(path, u=1.0, v=2)
    assert load(path)(u=np.float64(3), v=np.int64(4)) == [3, 4]
    with pytest.raises(TypeError, match="in that order"):
        load(path)(v=2, u=1.0)


def test_a_tensor_is_refused_where_its_methods_differ(path):
    x = pytest.importorskip("torch").arange(3.0)
    lg.jit(lambda x: x.sum()).export(path, x.numpy())
    assert load(path)(x) == 3
    lg.jit(lambda x: x.std()).export(path, x.numpy())
    with pytest.raises(TypeError, match="cannot be a Tensor"):
        load(path)(x)


def test_a_number_comes_back_in_the_type_of_its_path(path):
    def floored(x):
        return max(0, x[0]), [max(1e-60, v) for v in x]

    lg.jit(floored).export(path, floats(20))
    for x in (floats(20), -floats(20)):
        assert_same(load(path)(x), floored(x))


def test_sharing_between_arguments_must_be_as_it_was(path):
    def shift(x, y):
        x += y[::-1]

    x = floats(4)
    lg.jit(shift).export(path, x, floats(4))
    with pytest.raises(ValueError, match="shares memory"):
        load(path)(x, x[:])
    lg.jit(shift).export(path, x, x)
    with pytest.raises(TypeError, match="must be the same array"):
        load(path)(x, x.copy())


def test_a_run_time_extent_of_one_broadcasts(path):
    def weigh(x):
        return x[x > 0] * x[x < 0]

    lg.jit(weigh).export(path, np.float32([1, 2, -1, -2]))
    assert load(path)(np.float32([1, 2, 3, -2])).tolist() == [-2, -4, -6]


def test_what_cannot_be_exported(path):
    with pytest.raises(lg.Error, match="cannot take a value of type ufunc"):
        lg.jit(lambda f, x: f(x)).export(path, np.sin, floats(3))
    with pytest.raises(lg.Error, match="cannot write to a global"):
        lg.jit(lambda x: WEIGHTS.fill(x)).export(path, 1.0)
    with pytest.raises(lg.Error, match=r"cannot write .*No such file"):
        lg.jit(np.sin).export(path / "inside", 1.0)
    assert not path.exists()


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(files["manifest.json"])
    change(manifest)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (files | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, data)


def test_a_bad_file_is_a_clear_error(path):
    with pytest.raises(lg.Error, match="No such file"):
        load(path)
    lg.jit(np.sin).export(path, floats(3))
    whole = path.read_bytes()
    for damaged in (b"", whole[: len(whole) // 2], whole[:200] + b"\xff" * 50 + whole[250:]):
        path.write_bytes(damaged)
        with pytest.raises(lg.Error, match=r"cannot load .*program\.lgx: .*damaged"):
            load(path)
    path.write_bytes(whole)
    rewritten(path, lambda manifest: manifest.update(version=2))
    with pytest.raises(lg.Error, match="it has version 2, and this release reads version 1"):
        load(path)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine")
def test_the_wrong_machine_is_a_clear_error(path):
    lg.grad(suite.rnn, target="neon").export(path, *suite.CASES["rnn, small"].args)
    with zipfile.ZipFile(path) as archive:
        (code,) = (archive.read(name) for name in archive.namelist() if name.startswith("code."))
    assert code[:4] == b"\x7fELF" and code[18] == 183  # AArch64.
    with pytest.raises(lg.Error, match="built for aarch64 on linux, and this machine is x86_64"):
        load(path)
    lg.jit(np.sin).export(path, floats(3))
    rewritten(path, lambda manifest: manifest["needs"]["features"].append("xop"))
    with pytest.raises(lg.Error, match="needs xop, which this CPU lacks"):
        load(path)


def bare_python(folder, *, native):
    """A command for a Python that has NumPy, the package's own files, and nothing else."""
    package = folder / "site" / "loopgrad"
    shutil.copytree(
        Path(lg.__file__).parent, package, ignore=shutil.ignore_patterns("*.so", "__pycache__")
    )
    for module in (_native, _simulator) if native else ():
        shutil.copy(module.__file__, package / "runtime")
    for each in Path(np.__file__).parents[1].glob("numpy*"):
        (package.parent / each.name).symlink_to(each)
    return [sys.executable, "-S", "-c"], package.parent


def run_bare(folder, code, *, native):
    command, site = bare_python(folder, native=native)
    start = "import importlib.util, numpy as np\nassert not importlib.util.find_spec('mlir')\n"
    done = subprocess.run([*command, start + code], cwd=site, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("target", ["cpu", "npu"])
def test_loading_needs_no_mlir(tmp_path, path, target):
    slope = lg.grad(suite.pendulum, memory=1024, target=target)
    slope.export(path, floats(2), 5)
    code = f"import loopgrad as lg\nprint(*lg.runtime.load({str(path)!r})(np.float32([1, 0]), 300))"
    found = np.float32(run_bare(tmp_path, code, native=True).split())
    assert found.tolist() == slope(np.float32([1, 0]), 300).tolist()


@pytest.mark.parametrize(
    "target, advice", [("cuda", "needs cuda-bindings"), ("opencl", 'extra "opencl"')]
)
def test_a_missing_package_is_named(tmp_path, path, target, advice):
    lg.jit(np.sin, target=target).export(path, floats(3))
    code = f"import loopgrad as lg\ntry: lg.runtime.load({str(path)!r})\n"
    code += "except lg.Error as error: print(error)"
    assert advice in run_bare(tmp_path, code, native=False)


@pytest.mark.skipif(registry.resolve("cuda").runs_here(), reason="this machine has a GPU")
def test_a_missing_driver_is_named():
    with pytest.raises(lg.Error, match=r"no CUDA device .* install its driver"):
        lg.jit(np.sin, target="cuda")(floats(3))


def test_a_cuda_artifact_needs_only_python_files(tmp_path, path):
    """The driver is a stand-in that checks each launch against the PTX, and computes nothing."""
    lg.grad(suite.wave, memory="3MiB", target="sm_80").export(path, *suite.CASES["wave"].args)
    (tmp_path / "site" / "cuda" / "bindings").mkdir(parents=True)
    shutil.copy(
        Path(__file__).parents[1] / "helpers/mock_driver.py",
        tmp_path / "site/cuda/bindings/driver.py",
    )
    code = f"""
from cuda.bindings import driver
from loopgrad.runtime import load
artifact, x = load({str(path)!r}), np.ones((300, 230), np.float32)
there = artifact.to_device(x)
found = artifact(there, x, 12)
again = artifact.to_device(type("Other", (), dict(
    __dlpack__=lambda _, **options: found.__dlpack__(**options),
    __dlpack_device__=lambda _: found.__dlpack_device__(),
))())
print(found.shape, again._address == found._address, np.asarray(there).sum(), driver.launches > 50)
"""
    assert run_bare(tmp_path, code, native=False).strip() == "(300, 230) True 69000.0 True"


@pytest.mark.slow
def test_the_script_for_a_gpu_machine_compares_its_artifacts_with_pytorch(tmp_path):
    """OpenCL stands in for CUDA. The exit status of `time` depends on speeds, so it is not read."""
    script = Path(__file__).parents[3] / "benchmarks" / "gpu_artifacts.py"
    common = tmp_path, "--side=64", "--only=^(matmul|softmax|lstm-|flight|gather out|ufuncs, int32)"
    subprocess.run([sys.executable, script, "export", *common, "--target=opencl"], check=True)
    checked = subprocess.run(
        [sys.executable, tmp_path / script.name, "check", *common], capture_output=True, text=True
    )
    assert checked.stdout == "3 of 3 checks passed\n"
    timed = subprocess.run(
        [sys.executable, tmp_path / script.name, "time", *common], capture_output=True, text=True
    )
    rows = [line.strip("| ").split(" | ") for line in timed.stdout.splitlines()[2:]]
    errors = {row[0]: float(row[2]) for row in rows}
    assert [*errors] == ["matmul-f32", "matmul-f16", "softmax", "lstm-gradient"], timed.stderr
    assert errors.pop("matmul-f16") < 2e-3 and max(errors.values()) < 1e-5
