"""`loopgrad port`, on small models with planted faults."""

import json
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import loopgrad as lg
from helpers.onnx_models import layers
from loopgrad.importers import routing
from loopgrad.importers.torch.aten import LOWERINGS
from loopgrad.tuning import headroom

_MODELS = """
import torch
import loopgrad as lg
from torch import nn
from torch.nn import functional as F

class Net(nn.Module):
    def __init__(self, middle=lambda x: x):
        super().__init__()
        self.blocks = nn.ModuleDict({"<script>x</script>": nn.Linear(32, 64)})
        self.head, self.middle = nn.Linear(64, 10), middle

    def forward(self, x):
        return self.head(self.middle(F.gelu(self.blocks["<script>x</script>"](x)) + 1))

def good():
    return Net().eval(), torch.randn(16, 32)

def other_weights():
    torch.manual_seed(5)
    return good()

def gap():
    return Net(torch.lgamma).eval(), {"x": torch.randn(16, 32)}

def broken():
    return Net(lambda x: (torch._dynamo.graph_break(), x)[1]).eval(), (torch.randn(16, 32),)

def wrong_gelu():
    lg.replace_operator("aten.gelu", lambda x, approximate: F.gelu(x, approximate="tanh"))
    return good()

def one_logit_off():
    def product(*args, **kwargs):
        found = torch.addmm(*args, **kwargs)
        found[3, 7] += found.shape[1] == 10
        return found

    lg.replace_operator("aten.addmm", product)
    return good()

def amplified():
    # Its own error is within the limit. The difference that follows is not.
    lg.replace_operator("aten.tanh", lambda x: x.tanh() * (1 + 5e-6))
    inputs = torch.rand(9, 9), torch.rand(9, 9)
    return lambda x, w: (x.cos().tanh() @ w).abs() - (x.cos() * 0.9) @ w, inputs

def cancelled():
    lg.replace_operator("aten.tanh", lambda x: x.tanh() * (1 + 5e-6))
    return lambda x: (x * 2).tanh() - x * 2, torch.rand(9, 9) / 4 + 0.1

def learned_mask():
    bias, x = nn.Parameter(torch.randn(5, 5)), torch.randn(1, 2, 5, 8)
    return lambda x: F.scaled_dot_product_attention(x, x, x, bias * 2), x

def wrong_inputs():
    return Net(), torch.randn(16, 31)

def nothing_captured():
    return lambda x: _hidden(x), torch.randn(3)

@torch._dynamo.disable
def _hidden(x):
    return x.sin()

def restless():
    seen = []
    return lambda x: (seen.append(1), x.sin() if len(seen) < 3 else x.cos())[1], torch.randn(3)

def no_model():
    return 3, 4
"""
_QUICK = "--quiet --phase precision"


@pytest.fixture(autouse=True)
def models(command, monkeypatch):
    monkeypatch.setattr(routing, "_replacements", [])
    Path("m.py").write_text(_MODELS)


def _report():
    return json.loads(Path("loopgrad-report/report.json").read_text())


class _Page(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(Path("loopgrad-report/report.html").read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(dict(attributes))

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
def test_every_phase(command):
    status, output, _ = command(
        "port m.py:gap --quiet --json --min-speed 0 --people 3 --days-each 4 --source ."
    )
    report = json.loads(output)
    assert status == 0 and report == _report() and report["verdict"] == "holds"
    operators = {x["operator"]: x for x in report["stock"]["operators"]}
    assert operators["aten.addmm.default"]["count"] == 2
    assert set(operators["aten.addmm.default"]["modules"]) == {"blocks.<script>x</script>", "head"}
    assert sum(x["share"] for x in operators.values()) == pytest.approx(1)
    coverage = report["coverage"]
    assert coverage["fallback"] == ["aten.lgamma.default"] and coverage[
        "by_count"
    ] == pytest.approx(6 / 7)
    assert coverage["transfers"] == [
        {"operator": "aten.lgamma.default", "tensors": 2, "bytes": 2 * 4096}
    ]
    precision = report["precision"]
    assert len(precision["operators"]) == 4 and 0 < precision["model"]["ours"]["l2"] < 1e-5
    assert precision["model"]["framework"]["absolute"] > 0
    for row in report["speed"]["operators"]:
        assert row["amdahl_bound"] == pytest.approx(1 / (1 - row["share"]))
    plan = report["plan"]
    assert [x["passed"] for x in plan["milestones"]] == [True, True, False, True]
    assert plan["estimate"]["days"] == 5 + 4
    scores = [x["likelihood"] * x["impact"] for x in plan["risks"]]
    assert scores == sorted(scores, reverse=True)
    page = _Page()
    assert (
        "svg" in page.tags and "script" not in page.tags and not page.attributes & {"src", "href"}
    )
    assert "<script>x</script>" in page.text and "1 operators left / 3 people" in page.text


@pytest.mark.parametrize("phase", ["stock", "coverage", "precision", "speed", "plan"])
def test_each_phase_alone(command, phase):
    assert command(f"port m.py:good --phase {phase} --min-speed 0")[0] == 0
    expected = {"stock", "coverage", "plan"} if phase == "plan" else {phase}
    assert set(_report()) & {"stock", "coverage", "precision", "speed", "plan"} == expected


def test_stock_and_coverage_need_no_device(command):
    assert command("port m.py:gap --target sm_90 --phase stock,coverage")[0] == 0
    assert _report()["coverage"]["fallback"] == ["aten.lgamma.default"]


def test_a_graph_break_is_fallback(command):
    assert command("port m.py:broken --phase precision --no-fallback")[0] == 3
    report = _report()
    assert report["coverage"]["fallback"] == ["graph breaks"] and report["precision"]["holds"]


def test_operators_are_checked_without_gradients(command):
    assert command("port m.py:learned_mask --min-speed 0 --no-fallback")[0] == 0


def test_speed_can_fail(command):
    assert command("port m.py:good --phase speed --min-speed 1e6")[0] == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, operator, how",
    [
        ("wrong_gelu", "aten.gelu.default", "operator"),
        ("one_logit_off", "aten.addmm.default", "operator"),
        ("cancelled", "aten.tanh.default", "region"),
        ("amplified", "aten.tanh.default", "model"),
    ],
)
def test_a_planted_fault(command, name, operator, how):
    status, output, _ = command(f"port m.py:{name} {_QUICK}")
    report = _report()
    (fault,) = report["precision"]["faults"]
    assert status == 3 and operator in output
    assert (fault["operator"], fault["found_by"], report["exclude"]) == (operator, how, [operator])
    assert not Path("loopgrad-report/loopgrad.lock").exists()
    assert report["precision"]["model"]["holds"], "it holds once the operator has fallen back"
    assert command(f"port m.py:{name} {_QUICK} --exclude {operator} --out again")[0] == 0
    if how == "operator":
        script = Path("loopgrad-report", fault["reproducer"])
        done = subprocess.run([sys.executable, script], capture_output=True, text=True)
        assert done.returncode == 1 and done.stdout.startswith("relative error")


@pytest.mark.slow
def test_a_fault_in_generated_code(command, monkeypatch):
    name = "aten.gelu.default"
    right = LOWERINGS[name]
    monkeypatch.setitem(
        LOWERINGS, name, right._replace(function=lambda op, x, _: right.function(op, x, "tanh"))
    )
    assert command(f"port m.py:good {_QUICK}")[0] == 3
    (fault,) = _report()["precision"]["faults"]
    script = Path("loopgrad-report", fault["reproducer"])
    assert (fault["operator"], fault["route"]) == (
        name,
        "generated",
    ) and "m.py" not in script.read_text()
    assert subprocess.run([sys.executable, script]).returncode == 0, "its own process has no fault"


@pytest.mark.slow
def test_simulated_time_is_no_pass(command, monkeypatch):
    def saving(hardware, threads, seconds, flops, moved):
        """Only a product does more than a few operations for each byte."""
        return seconds * (flops > 3 * moved)

    monkeypatch.setattr(headroom, "saving", saving)
    status, output, _ = command("port m.py:good --target npu --quiet")
    speed = _report()["speed"]
    assert status == 4 and "simulated" in output and _report()["precision"]["holds"]
    assert (speed["ratio"], speed["holds"]) == (None, None) and {
        x["ratio"] for x in speed["operators"]
    } == {None}
    assert _report()["plan"]["milestones"][3]["passed"] is None
    advised = [x["operator"] for x in speed["next"] if "--tune" in x["action"]]
    assert advised == ["aten.addmm.default"] and len(speed["next"]) > 1


def _rewrite(path, change):
    data = dict(np.load(path))
    manifest = json.loads(data["manifest"].tobytes())
    change(manifest, data)
    with open(path, "wb") as file:
        np.savez(
            file, **data | {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8)}
        )


@pytest.mark.slow
def test_a_baseline_is_the_native_side(command):
    assert command("port m.py:good --record source")[0] == 0
    assert "pass --force" in command("port m.py:good --record source")[2]
    _rewrite("source", lambda manifest, _: manifest.update(seconds=1000))
    assert command("port m.py:good --baseline source")[0] == 0
    assert _report()["speed"]["native_seconds"] == 1000
    _rewrite("source", lambda manifest, _: manifest.update(seconds=1e-9))
    assert command("port m.py:good --baseline source --phase speed")[0] == 3
    _rewrite("source", lambda _, data: data["output0"].__setitem__((0, 0), 7))
    assert command(f"port m.py:good --baseline source {_QUICK}")[0] == 3
    assert not _report()["precision"]["model"]["agrees_with_native"]
    assert "other weights" in command("port m.py:other_weights --baseline source")[2]
    Path("source").write_bytes(Path("source").read_bytes()[:-40])
    assert "source is damaged" in command("port m.py:good --baseline source")[2]


@pytest.mark.slow
def test_the_lock_names_drift(command, empty_store):
    assert command(f"port m.py:good {_QUICK}")[0] == 0
    assert command("port m.py:good --check-lock")[:2] == (
        0,
        "Nothing differs from loopgrad-report/loopgrad.lock.\n",
    )
    path = Path("loopgrad-report/loopgrad.lock")
    lock = json.loads(path.read_text())
    key = next(iter(lock["plans"]))
    lock["versions"]["torch"], lock["plans"][key] = "1.0", "another"
    Path("old.lock").write_text(json.dumps(lock), encoding="utf-8-sig")
    with lg.replace_operator("aten.add", torch.add):
        status, output, _ = command("port m.py:other_weights --check-lock old.lock")
    named = (
        "version of torch: 1.0",
        f"kernel {key}: another",
        "model's weights",
        "route of aten.add.Tensor",
    )
    assert status == 3 and all(each in output for each in named)
    path.write_text("{\n[")
    assert "loopgrad.lock:2: the lock file is damaged" in command("port m.py:good --check-lock")[2]


@pytest.mark.slow
def test_tuning(command, empty_store):
    assert command("port m.py:good --phase speed --tune 1 --min-speed 0 --quiet")[0] == 0
    assert _report()["speed"]["tuning"]["seconds"] > 0


def _export():
    torch.export.save(
        torch.export.export(torch.nn.GRU(4, 8).eval(), (torch.randn(5, 2, 4),)), "m.pt2"
    )


@pytest.mark.slow
def test_an_exported_program(command):
    _export()
    assert command("port m.pt2 --min-speed 0 --no-fallback")[0] == 0
    assert "loopgrad.rnn.default" in {x["operator"] for x in _report()["precision"]["operators"]}
    assert command(f"port m.pt2 {_QUICK} --input f32[5,2,4]")[0] == 0


@pytest.mark.slow
def test_an_onnx_model(command):
    onnx.save(layers(), "m.onnx")
    assert command("port m.onnx --min-speed 0 --no-fallback --input x=f32[2,3,8,8]")[0] == 0
    precision = _report()["precision"]
    assert precision["regions"] and not precision["without_float64"]
    with lg.replace_operator("Gelu", lambda x: np.maximum(x, 0)):
        assert command(f"port m.onnx {_QUICK}")[0] == 3
    (fault,) = _report()["precision"]["faults"]
    assert fault["operator"] == "Gelu"
    assert (
        subprocess.run([sys.executable, Path("loopgrad-report", fault["reproducer"])]).returncode
        == 0
    )


def _bad_files():
    _export()
    onnx.save(layers(), "m.onnx")
    for suffix in ("pt2", "onnx"):
        whole = Path(f"m.{suffix}").read_bytes()
        Path(f"cut.{suffix}").write_bytes(whole[: len(whole) // 2])
        Path(f"empty.{suffix}").write_bytes(b"")
    Path("zip.onnx").write_bytes(Path("m.pt2").read_bytes())
    torch.save({"w": torch.ones(2)}, "saved.pt2")
    onnx.save(layers(), "lone.onnx", save_as_external_data=True, location="gone")
    Path("gone").unlink()


def test_bad_input_is_named_and_leaves_the_report(command):
    _bad_files()
    assert command("port m.py:good --phase stock")[0] == 0
    before = {path: path.read_bytes() for path in Path("loopgrad-report").iterdir()}
    for arguments, cause in {
        "cut.pt2": "is truncated",
        "empty.pt2": "is not a .pt2 archive",
        "saved.pt2": "is from torch.save",
        "cut.onnx": "truncated, or is not an ONNX model",
        "empty.onnx": "no graph",
        "zip.onnx": "not an ONNX model",
        "lone.onnx": "'gone', which is missing",
        "absent.onnx": "there is no file",
        "m.h5": "must be a .pt2 file",
        "m.onnx --input f32[2,3]": r"must be float32\[N, 3, 8, 8\]",
        "m.pt2 --input f32[5,2,3]": "does not run on its inputs",
        "m.py:absent": "has no variable or function 'absent'",
        "m.py:wrong_inputs": "does not run on its inputs.*shapes cannot be multiplied",
        "m.py:nothing_captured": "has captured no operator",
        "m.py:restless": "runs other operators each time",
        "m.py:no_model": "is no model of PyTorch or ONNX",
        "m.py:good --source absent": "there is no folder",
        "m.py:good --target tpu": "tpu",
    }.items():
        status, _, errors = command(f"port {arguments} --quiet")
        assert status == 1 and re.search(cause, errors) and errors.count("\n") <= 2, (
            arguments,
            errors,
        )
    assert before == {path: path.read_bytes() for path in Path("loopgrad-report").iterdir()}


@pytest.mark.slow
def test_the_example(command):
    example = Path(__file__).parents[3] / "examples" / "port_me.py"
    assert command(f"port {example}:build --source {example} --phase plan,precision")[0] == 0
    assert _report()["coverage"]["fallback"] == ["aten.median.dim"]
    assert len(_report()["stock"]["source"]["findings"]) == 2
