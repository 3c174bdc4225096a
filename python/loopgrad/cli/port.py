"""Report what it takes to move a PyTorch or ONNX model to a target."""

from __future__ import annotations

import argparse
import json
import random
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from loopgrad.cli import arrays, options, programs
from loopgrad.dtypes import SUPPORTED
from loopgrad.errors import Error
from loopgrad.support.files import write_all

if TYPE_CHECKING:
    from loopgrad.porting.models.base import Model
    from loopgrad.porting.runs import Runs

_PHASES = ("stock", "coverage", "precision", "speed", "plan")
_STATUS = {"holds": 0, "fails": 3, "undecided": 4}
_LOCK = "loopgrad.lock"


def _phases(word: str) -> list[str]:
    if unknown := [name for name in word.split(",") if name not in _PHASES]:
        raise argparse.ArgumentTypeError(f"'{unknown[0]}' is not one of {', '.join(_PHASES)}")
    return word.split(",")


def _from_zero(word: str) -> float:
    return 0 if word.strip() in ("0", "0.0") else options.positive(word)


def _people(word: str) -> int:
    options.positive(word)
    return options.whole(word)


def _limit(word: str) -> tuple[str, float]:
    name, _, number = word.rpartition("=")
    names = {each.spelling: each.name for each in SUPPORTED if each.is_float}
    if (name := names.get(name, name) or "float32") not in names.values():
        raise argparse.ArgumentTypeError(f"the type must be one of {', '.join(names)}")
    return name, options.positive(number)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="a .pt2, an .onnx, or FILE:FUNCTION that gives a model and inputs",
    )
    add("--target", default="cpu", help=options.TARGET_HELP)
    add(
        "--phase",
        type=_phases,
        action="extend",
        metavar="NAME",
        help=f"run only these phases, separated by commas: {', '.join(_PHASES)}",
    )
    add(
        "--out",
        type=Path,
        default=Path("loopgrad-report"),
        metavar="DIR",
        help="the report's folder (default: loopgrad-report)",
    )
    add(
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]INPUT",
        help="a .npy file, a number, or a type such as f32[1,8]",
    )
    add("--source", type=Path, metavar="DIR", help="scan the source in DIR for CUDA dependencies")
    add(
        "--exclude",
        action="append",
        default=[],
        metavar="OPERATOR",
        help="run this operator in the framework; may be repeated",
    )
    add("--no-fallback", action="store_true", help="fail if anything falls back")
    add(
        "--limit",
        type=_limit,
        action="append",
        default=[],
        metavar="[TYPE=]ERROR",
        help="the relative error allowed",
    )
    add(
        "--min-speed",
        type=_from_zero,
        default=0.8,
        metavar="RATIO",
        help="the least acceptable share of native speed (default 0.8; 0 for no limit)",
    )
    add("--tune", type=options.positive, metavar="SECONDS", help="tune before checking and timing")
    add("--record", type=Path, metavar="FILE", help="only save the native outputs and timings")
    add(
        "--baseline",
        type=Path,
        metavar="FILE",
        help="compare with a file that --record wrote, and not with the framework here",
    )
    add(
        "--serial-days",
        type=_from_zero,
        default=5,
        metavar="DAYS",
        help="for the estimate: days of work that cannot be divided (default 5)",
    )
    add(
        "--people",
        type=_people,
        default=2,
        metavar="N",
        help="for the estimate: how many people port the remaining operators (default 2)",
    )
    add(
        "--days-each",
        type=_from_zero,
        default=2,
        metavar="DAYS",
        help="for the estimate: days to port one operator (default 2)",
    )
    add(
        "--lock",
        type=Path,
        metavar="FILE",
        help=f"the lock file (default: {_LOCK} in the report's folder)",
    )
    add(
        "--check-lock",
        nargs="?",
        const="",
        metavar="FILE",
        help="only list what differs from the lock file",
    )
    add("--quiet", action="store_true", help="show no progress")
    options.add_force(parser)


def _inputs(words: list[str]) -> tuple[list[Any], dict[str, Any]]:
    rng, args, named = np.random.default_rng(0), [], {}
    for word in words:
        name, _, given = ("", "", word) if Path(word).is_file() else word.rpartition("=")
        if name:
            named[name] = arrays.read_or_random(given, rng)
        else:
            args.append(arrays.read_or_random(given, rng))
    return args, named


def _from_function(file: Path, name: str) -> Model:
    from loopgrad.porting.models import loading

    programs.check(file)
    with programs.user_code(file):
        programs.execute(file)
        # Seed the generators, so that random weights and inputs are the same in every run.
        random.seed(0)
        np.random.seed(0)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(0)
        model = loading.from_result(f"{file.name}:{name}", programs.variable(file, name)())
    model.origin = str(file.resolve()), name
    return model


def _model(model: str, words: list[str]) -> Model:
    from loopgrad.porting.models import loading

    file, colon, function = model.rpartition(":")
    if colon and file.lower().endswith(".py"):
        if words:
            raise Error(f"--input is for a .pt2 or an .onnx file; {function} gives its own inputs")
        return _from_function(Path(file), function)
    if (path := Path(model)).suffix.lower() not in (".pt2", ".onnx"):
        raise Error(f"{model} must be a .pt2 file, an .onnx file, or FILE.py:FUNCTION")
    if not path.is_file():
        raise Error(f"there is no file {path}")
    return loading.from_file(path, *_inputs(words))


def _runs(arguments: argparse.Namespace, locked: Sequence[str] = ()) -> Runs:
    """`locked` are the operators that a lock file excludes."""
    from loopgrad.api.models import checked_name
    from loopgrad.importers.settings import Settings
    from loopgrad.porting.runs import Runs

    exclude = [*locked, *(checked_name(name, "excluded") for name in arguments.exclude)]
    settings = Settings(dynamic=False).changed({"target": arguments.target, "exclude": exclude})
    return Runs(_model(arguments.model, arguments.input), settings)


def _check_lock(arguments: argparse.Namespace, path: Path) -> tuple[dict[str, Any], str, int]:
    from loopgrad.porting import command, locks

    locked = locks.read(path)
    found = command.check_lock(_runs(arguments, locked["exclude"]), locked)
    lines = [f"drift: {each.text}" for each in found] or [f"Nothing differs from {path}."]
    drift = [each._asdict() for each in found]
    return {"drift": drift}, "\n".join(lines), _STATUS["fails" if found else "holds"]


def _record(arguments: argparse.Namespace) -> tuple[dict[str, Any], str, int]:
    from loopgrad.porting import command

    arrays.check_outputs([arguments.record], overwrite=arguments.force)
    write_all({arguments.record: command.record(_runs(arguments, []))})
    return {"record": str(arguments.record)}, f"Wrote {arguments.record}; pass it as --baseline.", 0


def _report(arguments: argparse.Namespace, lock_path: Path) -> tuple[dict[str, Any], str, int]:
    from loopgrad.porting import baselines, command, distances, plan
    from loopgrad.porting.report import page, summary

    out, phases = arguments.out, arguments.phase or _PHASES
    if arguments.source and not arguments.source.exists():
        raise Error(f"there is no folder {arguments.source}")
    if out.exists() and not out.is_dir():
        raise Error(f"{out} is not a folder")
    if arguments.tune and "speed" not in phases:
        raise Error("--tune needs the phase `speed`")
    request = command.Request(
        phases,
        arguments.source,
        distances.LIMITS | dict(arguments.limit),
        arguments.min_speed,
        not arguments.no_fallback,
        arguments.tune,
        arguments.baseline and baselines.read(arguments.baseline),
        plan.Staffing(arguments.serial_days, arguments.people, arguments.days_each),
        None if arguments.quiet else lambda line: print(f"loopgrad: {line}", file=sys.stderr),
    )
    report, reproducers, lock = command.run(_runs(arguments), request)
    content = report.to_json()
    files = {out / name: data for name, data in reproducers.items()}
    files[out / "report.json"] = command.to_json(content)
    files[out / "report.html"] = page.render(report)
    if lock:
        files[lock_path] = command.to_json(lock)
    for path in files:
        path.parent.mkdir(parents=True, exist_ok=True)
    write_all(files)
    text = f"{summary.text(report)}\nThe report is {out / 'report.html'}."
    return content, text, _STATUS[report.verdict]


def main(arguments: argparse.Namespace) -> int:
    lock_path, checks = arguments.lock or arguments.out / _LOCK, arguments.check_lock is not None
    if arguments.record and (checks or arguments.baseline or arguments.phase):
        raise Error("--record only records; leave out --baseline, --check-lock and --phase")
    # The model's own code runs in every phase.
    with programs.user_code(Path(arguments.model.rpartition(":")[0] or arguments.model)):
        if checks:
            data, text, status = _check_lock(arguments, Path(arguments.check_lock or lock_path))
        elif arguments.record:
            data, text, status = _record(arguments)
        else:
            data, text, status = _report(arguments, lock_path)
    print(json.dumps(data) if arguments.json else text)
    return status
