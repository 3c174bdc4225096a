"""Compare loopgrad with other systems.

The exit status is 1 if a result is wrong, or if a figure does not meet its suite's threshold.
"""

from __future__ import annotations

import argparse
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from loopgrad.support import cores
from loopgrad.targets import registry

_HERE = Path(__file__).parent
PAGE = _HERE.parent / "docs" / "benchmarks.md"
_BLOCK = re.compile(r"(?<=<!-- Written by the suite )(\w+)\. -->\n.*?(?=<!-- End\. -->)", re.S)
_TOO_SLOW = 3  # The exit status of a suite that ran to its end, but was too slow.


def suites() -> list[str]:
    """The names of the suites, read from the markers of their blocks in the page."""
    return _BLOCK.findall(PAGE.read_text(encoding="utf-8"))


def with_block(page: str, suite: str, text: str) -> str:
    new = f"{suite}. -->\n\n{text.strip()}\n\n"
    return _BLOCK.sub(lambda found: new if found[1] == suite else found[0], page)


def _machine() -> str:
    host, versions = registry.host(), f"Python {platform.python_version()}, NumPy {np.__version__}"
    return f"*{host.llvm_cpu}, {host.name}, {cores.thread_count()} threads; {versions}*\n\n"


def _run(suite: str, rounds: int) -> tuple[int, str]:
    """Returns a suite's exit status and its output.

    Each suite runs in its own process, since some change JAX's settings.
    """
    code = f"import {suite}; raise SystemExit(0 if {suite}.run({rounds}) else {_TOO_SLOW})"
    lines = [_machine()]
    print(lines[0], end="")
    with tempfile.TemporaryDirectory() as empty:
        folders = [str(_HERE), str(_HERE.parent / "examples"), os.environ.get("PYTHONPATH")]
        paths = {"LOOPGRAD_CACHE_DIR": empty, "PYTHONPATH": os.pathsep.join(filter(None, folders))}
        with subprocess.Popen(
            [sys.executable, "-uc", code], env=os.environ | paths, stdout=subprocess.PIPE, text=True
        ) as process:
            for line in process.stdout or ():
                print(line, end="", flush=True)
                lines.append(line)
    return process.returncode, "".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"run only these, of: {', '.join(suites())}")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--write", action="store_true", help="rewrite docs/benchmarks.md and plots")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(suites()):
        parser.error(f"there is no suite {min(unknown)}; there are {', '.join(suites())}")
    os.environ["BENCHMARK_PLOTS"] = str(PAGE.parent if options.write else _HERE.parent / "build")
    statuses = []
    for suite in options.suites or suites():
        status, text = _run(suite, options.rounds)
        statuses.append(status)
        if options.write and status in (0, _TOO_SLOW):
            page = with_block(PAGE.read_text(encoding="utf-8"), suite, text)
            PAGE.write_text(page, encoding="utf-8")
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main())
