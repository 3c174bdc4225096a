"""A seeded sample of what `make fuzz` runs."""

import collections
import sys

import hypothesis
import pytest
from hypothesis.internal.conjecture import providers

from fuzzing import families, generator
from helpers.processes import run


@pytest.fixture(autouse=True)
def without_local_constants(monkeypatch):
    """Hypothesis draws on the literals of imported modules, which would vary a seeded sample."""
    monkeypatch.setattr(providers, "_get_local_constants", providers.Constants)


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("family", "target", "seed", "count"),
    [
        ("programs", "cpu", 0, 40),
        ("programs", "cpu", 1, 40),
        ("programs", "npu", 2, 15),
        ("programs", "opencl", 3, 6),
        ("programs", "cuda", 4, 6),
        ("integers", "cpu", 5, 10),
        ("objects", "cpu", 10, 12),
        ("complex", "cpu", 11, 6),
        ("singular", "cpu", 9, 15),
        ("iterations", "cpu", 6, 12),
        ("long_sums", "cpu", 7, 15),
        ("edits", "cpu", 8, 8),
        ("nests", "cpu", 12, 4),
    ],
)
def test_programs(family, target, seed, count, tmp_path):
    outcomes = collections.Counter()

    @hypothesis.seed(seed)
    @hypothesis.settings(generator.SETTINGS, max_examples=count)
    @hypothesis.given(families.cases(family, [target]))
    def check(source):
        (path := tmp_path / f"program{len(list(tmp_path.iterdir()))}.py").write_text(source)
        outcomes[families.check(path)] += 1

    check()
    assert outcomes["agreed"] + outcomes["compiled"] >= count / 2, outcomes
    refused = sum(n for outcome, n in outcomes.items() if outcome.startswith("refused"))
    assert refused <= 0.05 * outcomes.total(), outcomes


@pytest.mark.parametrize("mode", ["value", "reverse", "forward", "second", "mapped"])
def test_a_wrong_result_is_noticed(mode, tmp_path):
    settings = {
        "family": "programs",
        "point": "smooth",
        "target": "cpu",
        "mode": mode,
        "memory": None,
        "plans": 0,
        "floats": ["f64"],
        "n": 1,
    }
    settings["arguments"] = [("f64", (3,))] * 3
    (path := tmp_path / "program.py").write_text(
        f"import numpy as np\nSETTINGS = {settings}\n"
        # Only the reference, which is not run as a file, lacks this name.
        "SCALE = 1.01 if '__file__' in globals() else 1\n"
        "def program(x, y, z, n):\n    return SCALE * np.sum(np.exp(x) * y), z.copy()\n"
    )
    with pytest.raises(AssertionError, match="expected"):
        families.check(path)
    path.write_text(path.read_text().replace("1.01", "1"))
    assert families.check(path) == "agreed"


@pytest.mark.slow
def test_damaged_files(tmp_path):
    options = "--files=150", "--descriptions=30", f"--folder={tmp_path}"
    words = run(
        [sys.executable, "-m", "fuzzing.mutations", *options], PYTHONPATH=":".join(sys.path)
    )
    assert words.count("accepted") == words.count("diagnosed") == 2
