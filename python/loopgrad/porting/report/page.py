"""The report as one page, which loads nothing and runs no script."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from importlib import resources
from typing import Any

from loopgrad.porting.report import summary
from loopgrad.porting.report.markup import Html, bars, join, prose, table, tag
from loopgrad.porting.report.summary import error, factor
from loopgrad.support.sizes import show_bytes
from loopgrad.tuning.results import show_seconds

_Data = Mapping[str, Any]
_Parts = Iterator[Html]

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_CHARTED = 10
_COLOURS = {True: "good", False: "bad", None: "open"}
_ERRORS = (
    ">Relative L2, >Largest over largest, >Absolute, "
    ">Framework's relative, >Framework's absolute, Result"
)
_DECADES = 10  # The chart of errors runs from 1e-10 to 1.


def _result(
    holds: bool | None, words: tuple[str, str, str] = ("passed", "failed", "not known")
) -> Html:
    return tag("b", words[[True, False, None].index(holds)], class_=_COLOURS[holds])


def _stock(stock: _Data) -> _Parts:
    environment, supported, source = stock["environment"], stock["supported"], stock["source"]
    versions = ", ".join(f"{name} {number}" for name, number in environment["versions"].items())
    yield tag(
        "p",
        "{system}, {cpu}, {threads} threads; ".format_map(environment),
        versions,
    )
    yield tag("h3", "Operators, by their time in the framework")
    yield tag("p", f"{supported['share']:.0%} of the {supported['operators']} kinds are supported.")
    rows = stock["operators"]
    yield bars((x["operator"], x["share"], f"{x['share']:.1%}", "native") for x in rows[:_CHARTED])
    yield table(
        "Operator, >Count, >Time, Slowest modules",
        (
            (x["operator"], x["count"], show_seconds(x["seconds"]), ", ".join(x["modules"][:3]))
            for x in rows
        ),
    )
    yield tag("h3", "Ties to CUDA in the source")
    if source is None:
        yield tag("p", "No source was scanned. Pass --source: an exported model hides these.")
        return
    apis = source["apis"]
    yield tag(
        "p",
        f"{source['files']} files use {apis['used']} of PyTorch's names, "
        f"of which {apis['share']:.0%} need no change.",
    )
    yield table(
        "Place, Kind, Code, Replacement",
        (
            (f"{x['file']}:{x['line']}", x["kind"], tag("code", x["code"]), prose(x["replacement"]))
            for x in source["findings"]
        ),
    )
    if source["unread"]:
        yield tag("h3", "Files that were not parsed")
        yield table("File, Reason", ((x["file"], x["reason"]) for x in source["unread"]))


def _coverage(coverage: _Data) -> _Parts:
    shares = (("By count", coverage["by_count"]), ("By native time", coverage["by_time"]))
    yield bars((name, x, f"{x:.1%}", _COLOURS[not coverage["fallback"]]) for name, x in shares)
    if not coverage["has_run"]:
        yield tag("p", "This machine lacks the target, which may refuse further operators.")
    rows = sorted(coverage["operators"], key=lambda x: x["route"] == "generated")
    yield table(
        "Operator, Route, Runs on, >Count, >Of native time, Reason",
        (
            (x["operator"], x["route"], x["runs_on"], x["count"], f"{x['share']:.1%}", x["reason"])
            for x in rows
        ),
    )
    if coverage["transfers"] is not None:
        yield tag("h3", "Tensors that leave or enter generated code, in one call")
        yield tag(
            "p",
            "Each is copied between the host and the device."
            if coverage["transfers_copy"]
            else "On a CPU none is copied, but each ends a fused region.",
        )
        yield table(
            "For, >Tensors, >Size",
            ((x["operator"], x["tensors"], show_bytes(x["bytes"])) for x in coverage["transfers"]),
        )
    yield tag("h3", "Changes of meaning")
    yield table(
        "Operator, Change", ((x["operator"], x["change"]) for x in coverage["changes_of_meaning"])
    )


def _errors(check: _Data) -> list[object]:
    ours, own = check["ours"], check["framework"]
    note = f" ({ours['mismatches']} mismatches)" if ours["mismatches"] else None
    figures = ours["l2"], ours["peak"], ours["absolute"], summary.relative(own), own["absolute"]
    return [*map(error, figures), join(_result(check["holds"]), note)]


def _precision(precision: _Data) -> _Parts:
    def length(value: float) -> float:
        return 1 + math.log10(value) / _DECADES if value else 0

    def worst_first(checks: list[_Data]) -> list[_Data]:
        return sorted(checks, key=lambda x: (x["holds"], -summary.relative(x["ours"])))

    model, operators = precision["model"], worst_first(precision["operators"])
    yield tag(
        "p",
        f"Against float64, with the limit {model['limit']:g}. "
        f"The native side is {precision['native_side']}.",
    )
    yield table(f"Checked, {_ERRORS}", [("The whole model", *_errors(model))])
    if not model["agrees_with_native"]:
        yield tag("p", summary.DISAGREES, class_="bad")
    if names := precision["without_float64"]:
        yield tag(
            "p",
            f"The framework cannot run these in float64, so their reference is narrower: "
            f"{', '.join(names)}.",
        )
    if faults := precision["faults"]:
        yield tag(
            "h3", "Faults, which were sent to the framework before the whole model was checked"
        )
        yield table(
            "Operator, Module, Found in, >Error, Reproducer",
            (
                (
                    x["operator"],
                    x["module"],
                    x["found_by"],
                    error(summary.relative(x["ours"])),
                    x["reproducer"],
                )
                for x in faults
            ),
        )
    yield tag("h3", "Operators, on their real inputs")
    yield tag(
        "p", "The worst relative error of each kind, on a logarithmic scale. The line is the limit."
    )
    kinds = {x["operator"]: x for x in reversed(operators)}
    charted = (
        (x, summary.relative(x["ours"])) for x in worst_first(list(kinds.values()))[:_CHARTED]
    )
    yield bars(
        ((x["operator"], length(y), error(y), _COLOURS[x["holds"]]) for x, y in charted),
        length(model["limit"]),
    )
    yield table(
        f"Operator, Module, {_ERRORS}",
        ((x["operator"], x["module"], *_errors(x)) for x in operators),
    )
    yield tag("h3", "Fused regions")
    regions = worst_first(precision["regions"])
    yield table(
        f"Operators, Module, {_ERRORS}",
        ((", ".join(x["operators"]), x["module"], *_errors(x)) for x in regions),
    )


def _speed(speed: _Data) -> _Parts:
    yield tag("p", summary.speed(speed))
    label, rows = "Simulated" if speed["is_simulated"] else "Ported", speed["operators"]
    if not speed["is_simulated"]:
        sides = (
            (speed["native_side"], speed["native_seconds"], "native"),
            (label, speed["seconds"], "ours"),
        )
        longest = max(x for _, x, _ in sides)
        yield bars((name, x / longest, show_seconds(x), colour) for name, x, colour in sides)
    yield tag("h3", "Hot operators, each timed alone")
    yield bars((x["operator"], x["share"], f"{x['share']:.1%}", "ours") for x in rows)
    yield table(
        f"Operator, Route, >Native, >{label}, >Of native speed, >Amdahl's bound",
        (
            (
                x["operator"],
                x["route"],
                x["native_seconds"] and show_seconds(x["native_seconds"]),
                show_seconds(x["seconds"]),
                *map(factor, (x["ratio"], x["amdahl_bound"])),
            )
            for x in rows
        ),
    )
    yield tag("h3", "What to do next")
    yield table(
        "Operator, Action, >Gain at native speed, >Gain at most",
        (
            (
                x["operator"],
                prose(x["action"]),
                factor(x["gain_at_native_speed"]),
                factor(x["amdahl_bound"]),
            )
            for x in speed["next"]
        ),
    )


def _plan(plan: _Data) -> _Parts:
    yield table(
        "Milestone, Result, Detail",
        ((x["milestone"], _result(x["passed"]), x["detail"]) for x in plan["milestones"]),
    )
    yield tag("h3", "Risks, by likelihood times impact, each from 1 to 5")
    yield table(
        "Risk, >Likelihood, >Impact, >Score, Action",
        (
            [*(x[name] for name in ("risk", "likelihood", "impact", "score")), prose(x["action"])]
            for x in plan["risks"]
        ),
    )
    yield tag("h3", "Estimate")
    yield tag(
        "p",
        summary.estimate(plan["estimate"]),
        ". Set these with --serial-days, --people and --days-each.",
    )
    if left := plan["estimate"]["operators_left"]:
        yield tag("p", f"Left: {', '.join(left)}.")


_SECTIONS = {
    "plan": _plan,
    "stock": _stock,
    "coverage": _coverage,
    "precision": _precision,
    "speed": _speed,
}


def render(report: _Data) -> bytes:
    title = f"Porting {report['model']} to {report['target']}"
    head = join(
        Html('<meta charset="utf-8"><meta name="viewport" content="width=device-width">'),
        Html(f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'),
        tag("title", title),
        tag("style", Html(resources.files(__package__).joinpath("page.css").read_text())),
    )
    holds = {"holds": True, "fails": False}.get(report["verdict"])
    verdict = tag("p", tag("b", summary.VERDICTS[report["verdict"]], class_=_COLOURS[holds]))
    notes = (tag("p", note) for note in report["notes"])
    sections = (
        tag("section", tag("h2", name.title()), *write(report[name]))
        for name, write in _SECTIONS.items()
        if name in report
    )
    body = tag("body", tag("h1", title), verdict, *notes, *sections)
    return f"<!doctype html>\n{tag('html', tag('head', head), body, lang='en')}\n".encode(
        errors="replace"
    )
