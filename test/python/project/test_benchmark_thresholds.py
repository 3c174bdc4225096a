"""A suite's thresholds decide its exit status, and stay out of the page that it writes."""

import math

import pytest

import thresholds


@pytest.mark.parametrize(
    ("check", "verdicts"),
    [
        (thresholds.at_least, [False, True, True]),
        (thresholds.above, [False, False, True]),
        (thresholds.at_most, [True, True, False]),
        (thresholds.below, [True, False, False]),
    ],
)
def test_only_failures_are_reported_and_not_on_standard_output(check, verdicts, capsys):
    assert [check("the ratio", value, 2) for value in (1, 2, 3, math.nan)] == [*verdicts, False]
    printed = capsys.readouterr()
    assert not printed.out
    assert printed.err.count("FAILED: the ratio is") == 1 + verdicts.count(False)
