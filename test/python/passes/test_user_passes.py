"""Passes that users write. test/lit/passes runs them under loopgrad-opt."""

import json
import re
import runpy

import pytest

import loopgrad as lg
from helpers.paths import EXAMPLES, ROOT
from loopgrad import passes
from loopgrad.cli.main import main
from loopgrad.ir.passes import REGISTRY

SAMPLES = ROOT / "test" / "lit" / "passes" / "Inputs" / "samples.py"
MODULE = """func.func @f(%x: f64) -> f64 {
  %0 = math.exp %x : f64
  return %0 : f64
}"""
HEAD = "from loopgrad import passes\nclass Mine(passes.Pass):\n"


@pytest.fixture(scope="module", autouse=True)
def samples():
    """A pass stays registered for the rest of the process."""
    if "misbehave" not in REGISTRY:
        runpy.run_path(str(SAMPLES))


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("refuse", "(?s)no exponentials here.*Hint: take the logarithm"),
        ("erase", "'math.exp' cannot be erased: 'func.return' still uses it"),
        ("replace", r"'math.exp' gives \(f64\), so \(f32\) cannot replace it"),
        ("corrupt", "--misbehave left invalid IR: 'math.exp' op requires the same type"),
    ],
)
def test_an_error_shows_the_op_s_line(how, message):
    with pytest.raises(lg.CompileError, match=message) as raised:
        passes.run(MODULE, f"misbehave{{how={how}}}")
    assert raised.value.lineno == 2 and "%0 = math.exp" in str(raised.value)


def test_another_exception_passes_through():
    with pytest.raises(KeyError, match="other"):
        passes.run(MODULE, "misbehave{how=other}")
    assert "ub.poison" in passes.run(MODULE.encode(), "builtin.module(add-poison,cse)")


@pytest.mark.parametrize(
    ("option", "expected"),
    [("count=1.5", "an integer"), ("scale=x", "a number"), ("loud=yes", "true or false")],
)
def test_a_bad_option(option, expected):
    with pytest.raises(lg.CompileError, match=f"of --show-options must be {expected}"):
        passes.run(MODULE, f"show-options{{{option}}}")


def test_an_unknown_pass():
    with pytest.raises(ValueError, match="no-such-pass"):
        passes.run(MODULE, "no-such-pass")


def test_a_pass_without_a_run_method():
    class Idle(passes.Pass):
        name = "idle"

    with pytest.raises(lg.Error, match="--idle has no method run"):
        passes.run(MODULE, "idle")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def f(:", r"mine.py:1: SyntaxError"),
        ("\nimport absent_module", r"mine.py:2: ModuleNotFoundError"),
        ("import sys; sys.exit(0)", r"mine.py:1: SystemExit"),
        ("", "defines no subclass"),
        (HEAD + "  pass", "defines no subclass"),
        (HEAD + "  name = 'cse'", r"mine.py:2: .*'cse' is already taken by upstream MLIR"),
        (HEAD + "  name = 'fuse'", "'fuse' is already taken by the class Fuse"),
        (HEAD + "  name = 'list-ops'", "'list-ops' is already taken by the class ListOps"),
        (HEAD + "  name = 'My pass'", "'My pass' cannot name a pass"),
        (HEAD + "  name = 'mine'\n  size: tuple = ()", "'size' must be a str, an int"),
        (HEAD + "  name = 'mine'\n  size: int", "'size' needs a default"),
        (HEAD + "  name = 'mine'\n  size: int = 0.5", "default of the option 'size' must be an"),
    ],
)
def test_a_file_that_does_not_load(code, message, tmp_path, capsys, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)  # This restores the path, which loading extends.
    (path := tmp_path / "mine.py").write_text(code)
    assert main(["passes", "--load-passes", str(path)]) == 1
    output, errors = capsys.readouterr()
    assert not output and errors.startswith(f"loopgrad: error: cannot load passes from '{path}'")
    assert re.search(message, errors)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent.py", "there is no file absent.py"),
        ("absent_module", "there is no such module"),
        ("absent_package.passes", "No module named 'absent_package'"),
        ("folder/passes", "neither a .py file nor the name of a module"),
    ],
)
def test_a_source_that_is_not_there(source, message, capsys):
    assert main(["passes", f"--load-passes={source}"]) == 1
    assert message in capsys.readouterr().err


def test_the_list_of_passes(capsys):
    assert main(["passes", "--json"]) == 0
    found = {each["name"]: each for each in json.loads(capsys.readouterr().out)["passes"]}
    assert found["fuse"]["text"].startswith("Fuse generics")
    assert found["list-ops"] == {"name": "list-ops", "text": "", "options": []}
    count = {"name": "count", "type": "int", "default": "1", "help": "A whole number"}
    assert count in found["show-options"]["options"]
    assert main(["passes", "fuse"]) == 0
    assert "An element-wise generic" in capsys.readouterr().out
    assert main(["passes", "fusion"]) == 1
    assert "there is no pass 'fusion'" in capsys.readouterr().err


def test_the_manual_shows_the_example_s_file():
    code = (EXAMPLES / "reciprocals.py").read_text().split('"""\n\n', 1)[1]
    assert code in (ROOT / "docs" / "passes.md").read_text(encoding="utf-8")
