"""Measure loopgrad beside its peers. The exit status is 1 if a target is missed."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
import tempfile

from loopgrad.hardware import detect

SUITES = ("loops", "matmul", "call", "budget", "constant_memory", "orders", "mapping")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", choices=SUITES, help="run only this one")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    print(f"{detect.host().llvm_cpu}, {detect.thread_count()} threads\n")
    with tempfile.TemporaryDirectory() as empty:
        os.environ["LOOPGRAD_CACHE_DIR"] = empty
        chosen = [options.suite] if options.suite else SUITES
        met = [importlib.import_module(name).run(options.rounds) for name in chosen]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
