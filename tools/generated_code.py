"""Write the code that the benchmarks and the device suite compile to, one file for each program.

A change that must not alter generated code is checked by running this before and after it, and
comparing the two folders with `diff -r`.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import loopgrad as lg

ROOT = Path(__file__).parents[1]
sys.path += [str(ROOT / folder) for folder in ("benchmarks", "examples", "test/python")]

import programs  # noqa: E402
import workloads  # noqa: E402
from helpers.suite import CASES  # noqa: E402

TARGETS = ("avx2", "sm_90", "opencl-generic", "npu-910b")
_LOCATION = re.compile(r"^#loc.*\n", re.MULTILINE)  # It names a file of this checkout.
Case = tuple[str, Callable[..., Any], tuple[Any, ...]]


def _benchmarks() -> Iterator[Case]:
    for name, (function, arguments) in (programs.PROGRAMS | programs.OTHER_KINDS).items():
        yield f"loops {name}", lg.grad(function), arguments()
    for name in workloads.NETWORKS:
        yield f"networks {name}", workloads.step(name), workloads.step_arguments(name)


def _device_suite() -> Iterator[Case]:
    for name, (function, args, derive) in CASES.items():
        yield f"suite {name}", derive(function) if derive else function, args


def _device_code(compiled: lg.Compiled, args: tuple[Any, ...]) -> str:
    """The host program, the tasks and their memory, as an artifact holds them."""
    with tempfile.TemporaryDirectory() as folder:
        compiled.export(path := Path(folder, "program.lgx"), *args)
        with zipfile.ZipFile(path) as archive:
            program = json.loads(archive.read(json.loads(archive.read("manifest.json"))["code"]))
    return "\n".join(f"{key}: {value}" for key, value in program.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="a regular expression for the files' names")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    jobs = [(case, TARGETS[0]) for case in _benchmarks()]
    jobs += [(case, target) for case in _device_suite() for target in TARGETS]
    with tempfile.TemporaryDirectory() as cache:
        # Default plans depend on the number of threads, and stored plans would replace them.
        os.environ.update(LOOPGRAD_CACHE_DIR=cache, LOOPGRAD_NUM_THREADS="2")
        for (name, function, args), target in jobs:
            file = re.sub(r"\W+", "-", name) + f".{target}.txt"
            if re.search(options.only, file):
                compiled, is_cpu = lg.jit(function, target=target), target == TARGETS[0]
                code = (
                    compiled.lower(*args).text("target") if is_cpu else _device_code(compiled, args)
                )
                (options.folder / file).write_text(_LOCATION.sub("", code))


if __name__ == "__main__":
    main()
