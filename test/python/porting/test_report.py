"""The report's three forms, for results that real models seldom give."""

import json
import math

import pytest

from loopgrad.porting.distances import Distance
from loopgrad.porting.report import page, records, summary

_MARKUP = '<img src="x">\x1b'


@pytest.fixture
def report():
    failed = Distance(math.inf, math.inf, 0.5, mismatches=3), Distance(), 1e-5, False
    precision = records.Precision(
        limits={"float32": 1e-5},
        native_side=_MARKUP,
        operators=[records.OperatorCheck(*failed, _MARKUP, _MARKUP)] * 17,
        regions=[],
        model=records.ModelCheck(*failed, agrees_with_native=False),
        faults=[records.Fault(*failed, _MARKUP, _MARKUP, "", "generated", "operator", None)],
        without_float64=[_MARKUP],
        holds=False,
    )
    return records.Report(
        _MARKUP, _MARKUP, records.Verdict.FAILS, [], [_MARKUP], precision=precision
    )


def test_json_has_no_infinity_and_no_phase_that_did_not_run(report):
    content = json.loads(json.dumps(report.to_json(), allow_nan=False))
    heading = {"format", "version", "model", "target", "verdict", "exclude", "notes"}
    assert set(content) == heading | {"precision"}
    (fault,) = content["precision"]["faults"]
    assert fault["ours"] == {"l2": None, "peak": None, "absolute": 0.5, "mismatches": 3}
    assert (content["verdict"], fault["reproducer"]) == ("fails", None)


def test_the_page_escapes_every_name(report):
    html = page.render(report).decode()
    assert "<img" not in html and "&lt;img src=" in html
    assert "&amp;" not in html, "nothing is escaped twice"


def test_the_page_shows_what_failed(report):
    html = page.render(report).decode()
    for part in (">infinite<", "(3 mismatches)", "<summary>2 more<", "not those of the captured"):
        assert part in html
    assert ">None<" not in html


def test_the_summary_has_no_control_codes(report):
    text = summary.text(report)
    assert "\x1b" not in text and "L2 infinite" in text and summary.DISAGREES in text
