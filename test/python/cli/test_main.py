"""The `loopgrad` command."""

import json
import os
import pickle
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import loopgrad as lg

COMMAND = os.path.join(sysconfig.get_path("scripts"), "loopgrad")
MODEL = """import numpy as np
import loopgrad as lg
from neighbour import OFFSET

def scale(x, s):
    return x * s + OFFSET

def parts(x):
    return {"sum": np.sum(x), "rest": (1 / x, None)}

def pick(x, i):
    return x[i]

def endless(x):
    while x > 0:
        x = abs(x)
    return x

slope = lg.grad(pick)
print("loaded", flush=True)

if __name__ == "__main__":
    raise SystemExit("run as a script")
"""
MODULE = """func.func private @unused() { return }
func.func @pick(%x: tensor<?xf64>, %i: index) -> f64 {
  %0 = tensor.extract %x[%i] : tensor<?xf64>
  return %0 : f64
}
"""
X = np.array([0.0, 1.0, 2.0])


@pytest.fixture
def loopgrad(command):
    """Runs a command line in a folder of sample files."""
    Path("model.py").write_text(MODEL)
    Path("neighbour.py").write_text("OFFSET = 1.0")
    Path("module.mlir").write_text(MODULE)
    np.save("x.npy", X)
    yield command
    sys.modules.pop("neighbour", None)


def test_version_and_usage(loopgrad):
    assert loopgrad("--version") == (0, f"loopgrad {lg.__version__}\n", "")
    assert all(name in loopgrad("")[1] for name in ("demo", "doctor", "run"))
    assert loopgrad("nonsense")[0] == loopgrad("run")[0] == loopgrad("demo --what")[0] == 2


def test_the_demo_recovers_its_parameters(loopgrad):
    status, output, _ = loopgrad("demo --json")
    report = json.loads(output)
    assert status == 0
    assert report["fitted"] == pytest.approx(report["truth"], rel=1e-5)
    assert report["gradient_error"] < 1e-5
    assert "NumPy differences" in loopgrad("demo")[1]


def test_doctor(loopgrad, monkeypatch):
    status, output, _ = loopgrad("doctor --json")
    report = json.loads(output)
    assert (status, report["problems"]) == (0, [])
    assert report["cpu"]["level"] in report["targets"]["run"]
    assert report["cache"]["directory"].startswith(os.environ["LOOPGRAD_CACHE_DIR"])
    assert report["tuning"]["store"].startswith(os.environ["LOOPGRAD_CACHE_DIR"])
    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", "many")
    monkeypatch.setenv("LOOPGRAD_CACHE_DIR", "x.npy/cache")
    status, output, _ = loopgrad("doctor")
    assert status == 1
    assert "writable      no" in output
    assert "Problem: LOOPGRAD_NUM_THREADS" in output


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("module.mlir x.npy 2", "result: float64 = 2.0\n"),
        ("module.mlir x.npy -f @pick 1", "result: float64 = 1.0\n"),
        ("model.py -f scale x.npy -1e1", "result: float64[3] =\n[  1.,  -9., -19.]\n"),
        ("model.py -f scale true -inf", "result: float64 = -inf\n"),
        ("model.py -f slope x.npy -1", "result: float64[3] =\n[0., 0., 1.]\n"),
    ],
)
def test_run_prints(loopgrad, line, expected):
    assert loopgrad(f"run {line}") == (0, expected, "")


def test_json_is_strict_and_names_nested_results(loopgrad):
    output = loopgrad("run model.py -f parts x.npy --json")[1]
    assert json.loads(output, parse_constant=pytest.fail)["results"] == [
        {"name": "result['sum']", "dtype": "float64", "shape": [], "value": 3.0},
        {"name": "result['rest'][0]", "dtype": "float64", "shape": [3], "value": ["inf", 1, 0.5]},
    ]


def test_run_saves_and_overwrites_only_when_told(loopgrad):
    line = "run model.py -f parts x.npy -o sum -o x.npy"
    assert "x.npy exists; pass --force" in loopgrad(line)[2]
    assert not Path("sum").exists()
    np.testing.assert_array_equal(np.load("x.npy"), X)
    assert loopgrad(f"{line} --force")[0] == 0
    assert np.load("sum") == 3
    np.testing.assert_array_equal(np.load("x.npy"), [np.inf, 1, 0.5])
    assert not list(Path().glob(".*"))


def test_any_layout_of_an_array(loopgrad):
    matrix = np.asfortranarray(np.arange(6).reshape(2, 3).astype(">f8"))
    np.save("m.npy", matrix)
    assert loopgrad("run model.py -f scale m.npy 2 -o out.npy")[0] == 0
    np.testing.assert_array_equal(np.load("out.npy"), matrix * 2 + 1)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("missing.py", "there is no file missing.py"),
        ("x.npy", "must be a .mlirbc, a .mlir or a .py file"),
        ("model.py", "--function: scale, parts, pick, endless, slope"),
        ("module.mlir -f g", "has no function 'g'; it has pick"),
        ("empty.mlir", "has no functions"),
        ("syntax.py", "syntax.py:1: SyntaxError"),
        ("raises.py", "raises.py:2: ZeroDivisionError"),
        ("module.mlir y.npy 0", "'y.npy' is neither a number nor a file"),
        ("module.mlir x.npy 1,5", "'1,5' is neither"),
        ("module.mlir . 0", "Is a directory"),
        ("module.mlir pickle.npy 0", "not a .npy file"),
        ("module.mlir objects.npy 0", "cannot read objects.npy"),
        ("module.mlir short.npy 0", "cannot read short.npy"),
        ("module.mlir text.npy 0", "not real numbers"),
        ("module.mlir x.npy 0 -o a -o b", "once for each of the 1 results"),
        ("module.mlir x.npy 0 -o a -o ./a", "the same file"),
        ("module.mlir x.npy 0 -o nowhere/a", "does not exist"),
        ("module.mlir x.npy 0 --target gpu", "unknown target"),
    ],
)
def test_a_mistake_gives_one_line(loopgrad, line, message):
    Path("empty.mlir").touch()
    Path("syntax.py").write_text("def f(:")
    Path("raises.py").write_text("\n1 / 0")
    Path("pickle.npy").write_bytes(pickle.dumps(Trap()))
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    np.save("objects.npy", np.array([Trap()]))
    np.save("text.npy", np.array(["1"]))
    status, output, errors = loopgrad(f"run {line}")
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert errors.startswith("loopgrad: error: ")
    assert message in errors
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        ("module.mlir x.npy 3", ["IndexError", '"module.mlir", line 3', "tensor.extract"]),
        ("module.mlir x.npy", ["module.mlir:2: @pick takes 2 arguments, not 1"]),
        ("broken.mlir", ["broken.mlir:3:", "tensor.extrakt", "^"]),
        ("model.py -f pick x.npy 3", ["IndexError", 'model.py", line 12', "return x[i]"]),
    ],
)
def test_an_error_in_the_program_shows_its_source(loopgrad, line, parts):
    Path("broken.mlir").write_text(MODULE.replace("extract", "extrakt"), "utf-16")
    status, _, errors = loopgrad(f"run {line}")
    assert status == 1
    assert all(part in errors for part in parts), errors


def test_ctrl_c(loopgrad):
    command = [COMMAND, "run", "model.py", "-f", "endless", "1.0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline() == "loaded\n"
        process.send_signal(signal.SIGINT)
        assert process.stderr.read() == "loopgrad: interrupted\n"
    assert process.returncode == 130


def test_a_closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([COMMAND, "doctor"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
