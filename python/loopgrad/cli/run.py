"""Run a function of a .mlir or .py file on .npy files and numbers."""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from loopgrad.cli import arrays, options, programs
from loopgrad.errors import Error


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a .mlir, .mlirbc or .py file")
    parser.add_argument(
        "inputs", nargs="*", metavar="INPUT", help="a .npy file, a number, true or false"
    )
    parser.add_argument(
        "-f", "--function", metavar="NAME", help="the function to run, if the file has several"
    )
    parser.add_argument(
        "-o",
        "--output",
        action="append",
        default=[],
        type=Path,
        metavar="PATH",
        help="save a result as a .npy file; give it once for each result",
    )
    options.add_force(parser)
    parser.add_argument("--target", default="cpu", help="a target, or a hardware description")


def _print(name: str, results: dict[str, Any], paths: Sequence[Path], *, as_json: bool) -> None:
    entries = []
    for number, (label, array) in enumerate(results.items()):
        entry = {"name": label, "dtype": array.dtype.name, "shape": array.shape}
        heading = f"{label}: {array.dtype.name}{list(array.shape) or ''}"
        if as_json:
            content = {"file": str(paths[number])} if paths else {"value": arrays.to_json(array)}
            entries.append(entry | content)
        elif paths:
            print(f"{heading} saved to {paths[number]}")
        elif array.ndim:
            print(f"{heading} =\n{np.array2string(array, separator=', ')}")
        else:
            print(f"{heading} = {array[()]!s}")
    if as_json:
        print(json.dumps({"function": name, "results": entries}))


def main(arguments: argparse.Namespace) -> int:
    file, paths = arguments.file, arguments.output
    programs.check(file)
    arrays.check_outputs(paths, overwrite=arguments.force)
    inputs = [arrays.read(word) for word in arguments.inputs]
    with programs.user_code(file):
        name, function = programs.load(
            file, arguments.function, arguments.target, "with --function"
        )
        results = dict(arrays.flatten(function(*inputs)))
    if paths:
        if len(paths) != len(results):
            raise Error(f"give -o once for each of the {len(results)} results of {name}")
        arrays.check_outputs(paths, overwrite=arguments.force)  # The run may have been long.
        arrays.save(paths, list(results.values()))
    _print(name, results, paths, as_json=arguments.json)
    return 0
