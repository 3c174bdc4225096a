"""The long run. Each batch has a process of its own, so that a crash or a hang is a finding too."""

import argparse
import collections
import faulthandler
import hashlib
import itertools
import os
import subprocess
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hypothesis

from fuzzing import families, generator

TARGETS = (*["cpu"] * 34, *["npu"] * 4, "opencl", "cuda")
_BATCH, _MOST_SECONDS = 100, 120
_UNCOUNTED = "not run"


def _run_batch(folder, seed, family, targets):
    """Each program's file gets its outcome beside it. One that has none ended the process."""

    @hypothesis.seed(seed)
    @hypothesis.settings(generator.SETTINGS, max_examples=_BATCH)
    @hypothesis.given(families.cases(family, targets))
    def run(source):
        # Hypothesis varies its examples, and programs that differ only in settings count as one.
        body = source.partition("def program")[2]
        path = folder / f"{hashlib.sha256(body.encode()).hexdigest()[:12]}.py"
        if not path.exists():
            path.write_text(source)
            faulthandler.dump_traceback_later(_MOST_SECONDS, exit=True)
            try:
                outcome = families.check(path)
            except Exception:
                outcome = f"FAULT\n{traceback.format_exc()}"
            path.with_suffix(".txt").write_text(outcome)

    run()


def _outcomes(folder):
    reports = {path: path.with_suffix(".txt") for path in folder.glob("*.py")}
    return {
        path: report.read_text().partition("\n")[0] if report.exists() else "FAULT"
        for path, report in reports.items()
    }


def _run_all(options):
    seeds = itertools.count(options.seed)

    def work(_):
        while sum(x != _UNCOUNTED for x in _outcomes(options.folder).values()) < options.programs:
            with tempfile.TemporaryDirectory() as cache:
                command = [sys.executable, "-m", "fuzzing", *sys.argv[1:], f"--batch={next(seeds)}"]
                subprocess.run(command, env=os.environ | {"LOOPGRAD_CACHE_DIR": cache})

    options.folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(work, range(options.jobs)))
    outcomes = _outcomes(options.folder)
    for outcome, count in collections.Counter(outcomes.values()).most_common():
        print(f"{count:6} {outcome}")
    faults = [path for path, outcome in outcomes.items() if outcome == "FAULT"]
    print(*(f"See {path} and its .txt." for path in faults[:10]), sep="\n")
    return bool(faults)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="check only these programs")
    parser.add_argument("--programs", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0, help="that of the first batch")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"), help="a run resumes it")
    parser.add_argument("--targets", nargs="+", default=TARGETS)
    parser.add_argument("--families", nargs="+", choices=families.NAMES, default=families.MIX)
    parser.add_argument("--batch", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    for path in options.files:
        print(f"{path}: {families.check(path)}")
    if options.batch is not None:
        family = options.families[options.batch % len(options.families)]
        _run_batch(options.folder, options.batch, family, options.targets)
    elif not options.files:
        sys.exit(_run_all(options))


if __name__ == "__main__":
    main()
