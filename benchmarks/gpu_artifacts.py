"""Export GPU artifacts on any machine, and check and time them on one with a GPU.

`export` needs the compiler. It also copies loopgrad's Python files and these scripts into the
folder, so `check` and `time` need only that folder, NumPy, ml_dtypes, cuda-bindings, PyTorch and
JAX. Their exit status is 1 if a result is wrong, or if a speed is below 0.8 of PyTorch's or three
times JAX's.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gpu_checks
import gpu_sharing
import gpu_timings
import loopgrad as lg

_CHECK_SECONDS = 120
_MOST_PROCESSES = 8


def _export(folder: Path, target: str, side: int, is_wanted: Callable[[str], Any]) -> bool:
    skipped = shutil.ignore_patterns("*.so", "*.npz", "__pycache__")
    shutil.copytree(
        Path(lg.__file__).parent, folder / "loopgrad", ignore=skipped, dirs_exist_ok=True
    )
    for pattern in ("gpu_*.py", "programs*.py"):
        for script in Path(__file__).parent.glob(pattern):
            shutil.copy(script, folder)
    for name, case in gpu_timings.cases(side).items():
        if is_wanted(name):
            lg.jit(case.program, target=target).export(folder / f"{name}.lgx", *case.arguments())
    (folder / "checks").mkdir(exist_ok=True)
    gpu_checks.export(folder / "checks", target, is_wanted)
    if target.startswith(("sm_", "cuda")) and any(map(is_wanted, gpu_sharing.CHECKS)):
        (folder / "sharing").mkdir(exist_ok=True)
        gpu_sharing.export(folder / "sharing", target)
    return True


def _check_here(folder: Path, name: str) -> None:
    if name in gpu_sharing.CHECKS:
        gpu_sharing.verify(folder / "sharing", name)
    else:
        gpu_checks.verify(folder / "checks" / f"{name}.lgx")


def _check(folder: Path, is_wanted: Callable[[str], Any]) -> bool:
    """Each check has a process, since a faulty kernel leaves its CUDA context unusable."""

    def passes(name: str) -> bool:
        command = [sys.executable, __file__, "check", str(folder), "--here", name]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=_CHECK_SECONDS)
            problem = done.returncode and (done.stderr[-1000:] or f"status {done.returncode}")
        except subprocess.TimeoutExpired as error:
            problem = str(error)
        if problem:
            print(f"FAILED {name}\n{problem}", flush=True)
        return not problem

    names = sorted(path.stem for path in folder.glob("checks/*.lgx"))
    if (folder / "sharing").exists():
        names += gpu_sharing.CHECKS
    with ThreadPoolExecutor(min(_MOST_PROCESSES, os.cpu_count() or 1)) as pool:
        passed = list(pool.map(passes, filter(is_wanted, names)))
    print(f"{sum(passed)} of {len(passed)} checks passed")
    return bool(passed) and all(passed)


def _time(folder: Path, side: int, is_wanted: Callable[[str], Any]) -> bool:
    gpu_timings.start_table()
    cases = gpu_timings.cases(side).items()
    met = [gpu_timings.row(folder / f"{name}.lgx", x) for name, x in cases if is_wanted(name)]
    return bool(met) and all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("export", "check", "time"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", default="sm_90")
    parser.add_argument(
        "--side",
        type=int,
        default=4096,
        help="the extent of the timed matrices; give export and time the same one",
    )
    parser.add_argument("--only", type=re.compile, default="", help="a pattern for the names")
    parser.add_argument("--here", metavar="NAME", help="run one check, in this process")
    options = parser.parse_args()
    folder, is_wanted = options.folder, options.only.search
    if options.action == "export":
        return not _export(folder, options.target, options.side, is_wanted)
    if options.action == "time":
        return not _time(folder, options.side, is_wanted)
    if options.here:
        _check_here(folder, options.here)
        return 0
    return not _check(folder, is_wanted)


if __name__ == "__main__":
    sys.exit(main())
