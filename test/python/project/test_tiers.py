"""The plug-in that chooses the tests of each tier."""

import pytest

from helpers import tiers

SUITE = """
    import pytest

    def test_plain(): pass

    @pytest.mark.slow
    def test_slow(): pass

    @pytest.mark.parametrize("case", [*range(40), pytest.param("slow", marks=pytest.mark.slow)])
    def test_table(case): pass

    def test_sweep(sample_size):
        assert sample_size(3, 100) == 3
"""


@pytest.fixture
def run(pytester):
    """Gives the names of the tests that pass, and of those that fail."""
    pytester.makepyfile(SUITE)

    def outcomes(*options):
        passed, _, failed = pytester.inline_run(*options, plugins=[tiers]).listoutcomes()
        return [{report.head_line for report in reports} for reports in (passed, failed)]

    return outcomes


def test_each_test_is_in_exactly_one_tier(run):
    (every, _), (quick, _), (rest, _) = run(), run("--tier=quick"), run("--tier=rest")
    assert len(every) == 44 and quick | rest == every and not quick & rest
    assert {"test_plain", "test_sweep"} <= quick and {"test_slow", "test_table[slow]"} <= rest
    assert len(quick) == 2 + tiers.QUICK_CASES
    assert run("--tier=quick", "-k", "1")[0] == {name for name in quick if "1" in name}


def test_a_sweep_runs_alone_at_its_full_size(run):
    assert run("--sweep") == [set(), {"test_sweep"}]


def test_a_sample_is_the_same_each_time(run):
    sample, _ = run("--one-in=4")
    assert 5 <= len(sample) <= 20 and run("--one-in=4")[0] == sample
