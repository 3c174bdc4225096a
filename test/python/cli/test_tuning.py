"""`loopgrad tune`, `store`, `model` and `replay`."""

import json
import sys
from pathlib import Path

import pytest

from helpers import processes
from helpers.tuning_cases import ScriptedBench
from loopgrad.tuning import program

MODEL = """import numpy as np

def layer(x, w):
    return x @ w

def loss(x, w):
    return np.sum(np.tanh(x @ w))

def example():
    return np.ones((30, 50), "f"), np.ones((50, 70), "f")
"""
LAYER = "tune model.py:layer f32[30,50] float32[50x70]"


@pytest.fixture
def loopgrad(command, empty_store):
    Path("model.py").write_text(MODEL)
    return command


@pytest.fixture
def report(loopgrad):
    def run(line):
        status, output, errors = loopgrad(f"{line} --json")
        assert status == 0, errors
        return json.loads(output)

    return run


@pytest.fixture
def tuned(report, monkeypatch):
    monkeypatch.setattr(
        program, "LocalBench", ScriptedBench(lambda _, plan, __: 1 + plan.unroll[0])
    )
    return report(f"{LAYER} --trials 24 --search random")


@pytest.mark.slow
def test_tune(loopgrad):
    status, output, errors = loopgrad(f"{LAYER} --trials 3 --plot curve.svg")
    assert status == 0 and "3 of 3 trials" in errors
    assert all(text in output for text in ("model.py:4", "Before", "The whole program"))
    assert "<svg" in Path("curve.svg").read_text()


def test_the_report(tuned):
    (kernel,) = tuned["kernels"]
    assert (tuned["trials"], kernel["line"], kernel["calls"], kernel["is_improved"]) == (
        24,
        4,
        1,
        False,
    )


def test_a_gradient_has_more_kernels(report):
    plain, both = (
        report(f"tune model.py:loss --args example --list {x}")["kernels"]
        for x in ("", "--grad 0,1")
    )
    assert len(both) > len(plain) > 0


@pytest.mark.slow
def test_pins(loopgrad, report):
    (kernel,) = report(f"{LAYER} --pin 30x70 'unroll = [2, 2, 1]'")["kernels"]
    assert kernel["source"] == "pinned" and "unroll = [2, 2, 1]" in loopgrad(f"{LAYER} --list")[1]
    assert report(f"{LAYER} --unpin {kernel['key']}")["kernels"][0]["source"] == "default"


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("tune model.py", 1, "as in model.py:NAME"),
        ("tune model.py:lair", 1, "no function 'lair'"),
        ("tune none.py:f", 1, "no file none.py"),
        ("tune model.py:layer", 1, "argument"),
        ("tune model.py:layer f8[3] f32[3]", 1, "must be one of"),
        ("tune model.py:layer --args nothing", 1, "no variable"),
        (f"{LAYER} --seconds -1", 2, "positive number"),
        (f"{LAYER} --plot model.py", 1, "exists"),
        (f"{LAYER} --plot curve.doc", 1, "image format"),
        (f"{LAYER} --pin 9 lanes=2", 1, "30x70x50-"),
        (f"{LAYER} --pin 30 lanes=3", 1, "power of two"),
        ("store import none.jsonl", 1, "none.jsonl"),
        ("store merge model.py", 1, "-o FILE"),
        ("store export model.py", 1, "exists"),
        ("model train", 1, "run `loopgrad tune` first"),
        ("model import model.py", 1, "not a loopgrad cost model"),
        ("model export", 1, "export FILE"),
        ("replay model.py", 1, "no column named time_ms"),
    ],
)
def test_mistakes(loopgrad, line, status, message):
    found, output, errors = loopgrad(line)
    assert (found, output) == (status, "") and message in errors
    assert Path("model.py").read_text() == MODEL


def test_the_store_travels(tuned, loopgrad, report, empty_store):
    assert report("store export a.jsonl")["trials"] == 25
    assert report("store merge a.jsonl a.jsonl -o b.jsonl.xz")["trials"] == 25
    empty_store.unlink()
    Path("a.jsonl").write_text("{\n" + Path("a.jsonl").read_text())
    status, _, errors = loopgrad("store import a.jsonl")
    assert status == 1 and "a.jsonl, line 1: it is not JSON" in errors
    assert (report("store import b.jsonl.xz")["trials"], report("store show")["trials"]) == (0, 25)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["mlp", "trees"])
def test_models_travel(tuned, loopgrad, report, kind):
    shipped = report(f"model eval --model {kind}")
    report(f"model export shipped.npz --model {kind}")
    assert report(f"model train --model {kind}")["trials"] == 25
    own = report(f"model eval --model {kind}")
    assert own["file"] != shipped["file"] and own["pairs"] > max(0.85, shipped["pairs"])
    report("model train --from shipped.npz -o adapted.npz")
    assert report("model eval --from adapted.npz")["pairs"] > shipped["pairs"]
    report("model import shipped.npz")
    assert report(f"model eval --model {kind}")["pairs"] == shipped["pairs"]
    Path(own["file"]).write_text("damaged")
    assert "using the shipped one" in loopgrad(f"model eval --model {kind}")[2]


def test_replay(loopgrad, report):
    rows = [f"{x};{y};{'' if x == y else f'{x + y},5'}" for x in range(1, 7) for y in range(1, 7)]
    Path("a.csv").write_text("\r\n".join(["x;y;time_ms", *rows]), "utf-8-sig")
    Path("b.csv").write_text("\n".join(["x;y;time_ms", *rows[::-1]]))
    found = report("replay a.csv --history b.csv b.csv --trials 6 --seed 3")
    assert len(set(found["visited"])) == 6 and found["best_row"] in (1, 6)
    assert (found["best_ms"], found["share_of_optimum"]) == (3.5, 1)
    assert found == report("replay a.csv --history b.csv b.csv --trials 6 --seed 3")
    assert "36 of 36 rows; 6 failed" in loopgrad("replay a.csv --trials 99")[1]


def test_replay_prints_a_word_that_the_terminal_cannot_encode(tmp_path):
    (tmp_path / "a.csv").write_text("größe,time_ms\n1,2\n2,3\n", "utf-8")
    code = "import sys; from loopgrad.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "replay", str(tmp_path / "a.csv")]
    assert "gr\\xf6sse" in " ".join(processes.run(command, PYTHONIOENCODING="ascii"))
