"""Tune a function's choices and kernels, or list and pin them."""

from __future__ import annotations

import argparse
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import loopgrad as lg
from loopgrad.cli import arrays, options, programs
from loopgrad.errors import Error
from loopgrad.support.tables import table
from loopgrad.tuning.results import new_figure


def _numbers(word: str) -> tuple[int, ...]:
    return tuple(map(options.whole, word.split(",")))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "function", metavar="FILE:FUNCTION", help="the function to tune, in a .py or .mlir file"
    )
    parser.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="a .npy file, a number, or a type such as f32[384,768]",
    )
    parser.add_argument(
        "--args", metavar="NAME", help="a tuple of arguments in FILE, or a function that gives one"
    )
    parser.add_argument(
        "--grad",
        type=_numbers,
        metavar="N,...",
        help="tune the gradient with respect to the arguments at these positions",
    )
    parser.add_argument("--target", default="cpu", help=options.TARGET_HELP)
    parser.add_argument(
        "--seconds",
        type=options.positive,
        help="the time limit (default 30, or none if --trials is given)",
    )
    parser.add_argument("--trials", type=options.whole, help="the most candidates to measure")
    options.add_search(parser)
    parser.add_argument("--cold", action="store_true", help="start without a pretrained model")
    parser.add_argument("--ray", metavar="ADDRESS", help="build and measure on this Ray cluster")
    parser.add_argument("--plot", type=Path, metavar="PATH", help="draw the speed-up against time")
    options.add_force(parser)
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    parser.add_argument("--list", action="store_true", help="only list the choices and the kernels")
    parser.add_argument(
        "--pin",
        nargs=2,
        action="append",
        default=[],
        metavar=("KEY", "PLAN"),
        help="only pin a kernel's plan, or a choice's knobs",
    )
    parser.add_argument(
        "--unpin", action="append", default=[], metavar="KEY", help="only remove a pin"
    )


def _call(
    file: Path, wanted: str | None, arguments: argparse.Namespace
) -> tuple[lg.Compiled, list[Any]]:
    if arguments.args and arguments.inputs:
        raise Error("give the arguments either on the command line or with --args")
    rng = np.random.default_rng(arguments.seed)
    inputs = [arrays.read_or_random(word, rng) for word in arguments.inputs]
    _, function = programs.load(file, wanted, arguments.target, f"as in {file}:NAME")
    if arguments.args:
        given = programs.variable(file, arguments.args)
        given = given() if callable(given) else given
        inputs = list(given) if isinstance(given, tuple | list) else [given]
    if arguments.grad:
        function = lg.grad(function, arguments.grad, target=arguments.target)
    return function, inputs


def _to_json(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_to_json, value)]
    if not dataclasses.is_dataclass(value):
        return value
    found = {name: _to_json(x) for name, x in vars(value).items() if not name.startswith("_")}
    if "span" in found:
        file, line, *_ = found.pop("span") or (None, None)
        found |= {"file": file, "line": line}
    return found | ({"speedup": value.speedup} if isinstance(value, lg.Tuning) else {})


class _Listing(NamedTuple):
    choices: list[lg.Choice]
    kernels: list[lg.Kernel]

    @staticmethod
    def of(function: lg.Compiled, inputs: list[Any]) -> _Listing:
        return _Listing(lg.list_choices(function, *inputs), lg.kernels(function, *inputs))

    def named(self, start: str) -> lg.Kernel | lg.Choice:
        every: list[lg.Kernel | lg.Choice] = [*self.choices, *self.kernels]
        found = [each for each in every if each.key.startswith(start)]
        if len(found) != 1:
            listed = ", ".join(each.key for each in found or every) or "none"
            whose = "kernel's or choice's" if self.choices else "kernel's"
            raise Error(f"'{start}' must be the start of one {whose} key; there are {listed}")
        return found[0]

    def __str__(self) -> str:
        def part(title: str, listed: Sequence[lg.Kernel | lg.Choice], columns: str) -> list[str]:
            lines = table(title, columns, ((x.span, [x.key, x.source]) for x in listed))[1:]
            rows = zip(lines[1:], map(_details, listed), strict=True)
            return ["\n".join([*lines[:1], *(f"{x}\n{y}" for x, y in rows)])] if lines else []

        kernels = part("Kernels", self.kernels, "Key, Plan") or ["It has no array kernels."]
        return "\n\n".join([*part("Choices", self.choices, "Key, Source"), *kernels])


def _details(listed: lg.Kernel | lg.Choice) -> str:
    if isinstance(listed, lg.Kernel):
        return f"    {listed.plan}"
    offered = listed.candidates.items()
    return "\n".join(f"  {'*' if x == listed.knobs else ' '} {x}: {words}" for x, words in offered)


def _change_pins(
    function: lg.Compiled, inputs: list[Any], arguments: argparse.Namespace
) -> _Listing:
    listing = _Listing.of(function, inputs)
    pins = [(listing.named(key), plan) for key, plan in arguments.pin]
    for each in [listing.named(key) for key in arguments.unpin]:
        lg.unpin(each)
    for each, plan in pins:
        lg.pin(each, plan)
    return _Listing.of(function, inputs) if pins or arguments.unpin else listing


def _check_plot(path: Path, overwrite: bool) -> None:
    arrays.check_outputs([path], overwrite=overwrite)
    if path.suffix[1:].lower() not in new_figure().canvas.get_supported_filetypes():
        raise Error(f"{path} must end in the suffix of an image format, such as .svg or .png")


def main(arguments: argparse.Namespace) -> int:
    name, colon, wanted = arguments.function.rpartition(":")
    if not colon or Path(arguments.function).is_file():
        name, wanted = arguments.function, ""
    programs.check(file := Path(name))
    if arguments.plot:
        _check_plot(arguments.plot, arguments.force)
    result: lg.Tuning | _Listing
    with programs.user_code(file):
        function, inputs = _call(file, wanted or None, arguments)
        if arguments.list or arguments.pin or arguments.unpin:
            result = _change_pins(function, inputs, arguments)
        else:
            passed = {
                x: getattr(arguments, x)
                for x in ("seconds", "trials", "seed", "model", "search", "ray")
            }
            result = lg.tune(
                function,
                *inputs,
                pretrained=not arguments.cold,
                progress=not arguments.quiet,
                table=False,
                **passed,
            )
    if isinstance(result, _Listing):
        parts = {name: _to_json(each) for name, each in result._asdict().items()}
        print(json.dumps(parts) if arguments.json else result)
        return 0
    print(json.dumps(_to_json(result)) if arguments.json else result)
    if arguments.plot:
        result.plot(arguments.plot)
    return 0
