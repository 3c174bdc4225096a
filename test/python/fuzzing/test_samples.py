"""A quick, seeded sample of what `make fuzz` runs."""

import collections
import sys

import hypothesis
import pytest

from fuzzing import checks, generator
from processes import run


@pytest.mark.parametrize(
    ("target", "seed", "count"),
    [("cpu", 0, 40), ("cpu", 1, 40), ("npu", 2, 15), ("opencl", 3, 6), ("cuda", 4, 6)],
)
def test_programs(target, seed, count, tmp_path):
    outcomes = collections.Counter()

    @hypothesis.seed(seed)
    @hypothesis.settings(generator.SETTINGS, max_examples=count)
    @hypothesis.given(generator.cases([target]))
    def check(source):
        (path := tmp_path / f"program{len(list(tmp_path.iterdir()))}.py").write_text(source)
        outcomes[checks.check(path)] += 1

    check()
    assert outcomes["agreed"] + outcomes["compiled"] >= count / 2, outcomes


def test_a_wrong_result_is_noticed(tmp_path, monkeypatch):
    source = hypothesis.find(generator.cases(), lambda _: True)
    (path := tmp_path / "program.py").write_text(source)
    assert checks.check(path) == "agreed"
    jit = checks.lg.jit
    monkeypatch.setattr(checks.lg, "jit", lambda f, target: lambda x, *rest: jit(f)(2 * x, *rest))
    with pytest.raises(AssertionError, match="expected"):
        checks.check(path)


def test_damaged_files(tmp_path):
    options = "--files=150", "--descriptions=30", f"--folder={tmp_path}"
    words = run(
        [sys.executable, "-m", "fuzzing.mutations", *options], PYTHONPATH=":".join(sys.path)
    )
    assert words.count("accepted") == words.count("diagnosed") == 2
