"""Measure loopgrad beside its peers. The exit status is 1 if a target is missed."""

from __future__ import annotations

import argparse
import importlib
import multiprocessing
import os
import sys
import tempfile

from loopgrad.hardware import detect

SUITES = (
    "loops",
    "matmul",
    "call",
    "budget",
    "constant_memory",
    "orders",
    "mapping",
    "tuned",
    "metaschedule",
    "search",
    "npu",
    "opencl",
    "models",
)


def _run(suite: str, rounds: int) -> None:
    sys.exit(0 if importlib.import_module(suite).run(rounds) else 1)


def _is_met(suite: str, rounds: int) -> bool:
    """Each suite has a process of its own, since some change JAX's settings."""
    process = multiprocessing.get_context("spawn").Process(target=_run, args=(suite, rounds))
    process.start()
    process.join()
    return process.exitcode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", choices=SUITES, help="run only this one")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    print(f"{detect.host().llvm_cpu}, {detect.thread_count()} threads\n", flush=True)
    with tempfile.TemporaryDirectory() as empty:
        os.environ["LOOPGRAD_CACHE_DIR"] = empty
        chosen = [options.suite] if options.suite else SUITES
        met = [_is_met(name, options.rounds) for name in chosen]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
