"""Damaged MLIR for loopgrad-opt, and damaged hardware descriptions. Each must get a diagnostic."""

import argparse
import collections
import os
import random
import re
import runpy
import shlex
import signal
import sys
import tempfile
import traceback
import types
from pathlib import Path

import numpy as np

import loopgrad as lg
from loopgrad.cli import opt, passes  # noqa: F401  (each child then starts at once)
from loopgrad.targets import registry

_LIT = Path(__file__).parents[2] / "lit"
_NUMBERS = "0", "1", "2", "3", "-1", "7", "64", "1000", "65536", "4294967296", "9223372036854775807"
_TOKENS = (
    r"(?<![\w%#^@.])-?\d+",
    r"%\w+",
    r"(?:f|i|bf)\d+\b|\bindex\b",
    r"\b[a-z]+\.[a-z_.]+",
    r'"[^"\n]*"|@\w+|\btrue\b|\bfalse\b',
    r"\bd\d\b|\?",
)
_MOST_SECONDS = 60


def mutated(text, rng):
    """One small change. Most keep the syntax, so that they reach the code behind the parser."""
    lines, kind = text.splitlines(keepends=True), rng.randrange(12)
    here, there = rng.randrange(len(lines)), rng.randrange(len(lines))
    if kind == 0:
        return text[: rng.randrange(len(text))]
    if kind < 3:
        moved = [[], [lines[here]] * 2, [lines[there]]][rng.randrange(3)]
        return "".join([*lines[:here], *moved, *lines[here + 1 :]])
    pattern = _TOKENS[0] if kind < 6 else rng.choice(_TOKENS)
    if not (found := list(re.finditer(pattern, text))):
        return mutated(text, rng)
    old = rng.choice(found)
    new = rng.choice(_NUMBERS if pattern == _TOKENS[0] else [each[0] for each in found])
    if rng.random() < 0.3:  # A type or an extent must change everywhere to stay valid.
        return re.sub(pattern, lambda each: new if each[0] == old[0] else each[0], text)
    return text[: old.start()] + new + text[old.end() :]


def lit_inputs():
    """Each input of the lit tests, with the passes that a test runs on it."""
    config = types.SimpleNamespace(environment={"PATH": ""}, substitutions=[])
    runpy.run_path(str(_LIT / "lit.cfg.py"), {"config": config})
    found = []
    for path in sorted(_LIT.rglob("*.mlir")):
        text = path.read_text().replace("\\\n// RUN:", "")
        for name, flags in config.substitutions:
            text = text.replace(name, flags)
        for command in re.findall(r"RUN: loopgrad-opt %s([^|\n]*)", text):
            skipped = "--split-input-file", "--verify-diagnostics", "--mlir-print", "--check-prefix"
            flags = [x for x in shlex.split(command) if x[:2] == "--" and not x.startswith(skipped)]
            chunks = (re.sub(r"(?m)^\s*//.*\n", "", each) for each in text.split("// -----"))
            found.append([(chunk, flags) for chunk in chunks if chunk.strip()])
    return found


def _in_child(action, folder):
    """The exit status of an action that may end its process, and what it printed."""
    with open(folder / "printed", "w+", errors="replace") as printed:
        if not (child := os.fork()):
            try:
                for stream in (1, 2):
                    os.dup2(printed.fileno(), stream)
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(_MOST_SECONDS)
                action()
                os._exit(0)
            except lg.Error as error:
                print(f"error: {error}", flush=True)
                os._exit(1)
            finally:
                traceback.print_exc()
                os._exit(2)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        printed.seek(0)
        return status, printed.read()


def _try_mlir(inputs, rng, folder):
    text, flags = rng.choice(rng.choice(inputs))
    (path := folder / "input.mlir").write_text(f"// {shlex.join(flags)}\n{mutated(text, rng)}")

    def run():
        sys.argv[1:] = [str(path), *flags, "-o", os.devnull]
        opt.main()

    return path, *_in_child(run, folder)


def _layer(a, b):
    return np.sum(np.tanh(a @ b), axis=1)


def _try_description(rng, folder):
    text = registry.files()[rng.choice(sorted(registry.files()))].read_text()
    (path := folder / "input.toml").write_text(mutated(re.sub(r"#.*\n", "\n", text), rng))

    def run():
        args = np.full((20, 33), 0.01, "f"), np.full((33, 40), 0.5, "f")
        compiled, hardware = lg.jit(_layer, target=path), registry.resolve(str(path))
        if hardware.family != "gpu" and hardware.runs_here():
            np.testing.assert_allclose(compiled(*args), _layer(*args), rtol=2e-3)
        else:
            compiled.export(folder / "layer.lgx", *args)

    return path, *_in_child(run, folder)


def run(files, descriptions, seed, kept):
    """Counts the outcomes. The input and output of each fault go to the folder `kept`."""
    inputs, counts = lit_inputs(), collections.Counter()
    for number in range(files + descriptions):
        rng = random.Random(f"{seed} {number}")
        with tempfile.TemporaryDirectory() as name:
            if number < files:
                path, status, printed = _try_mlir(inputs, rng, Path(name))
            else:
                path, status, printed = _try_description(rng, Path(name))
            outcome = {0: "accepted", 1: "diagnosed"}.get(status, "FAULT")
            if re.search("Traceback|MLIR crashed", printed) or (status and "error" not in printed):
                outcome = "FAULT"
                kept.mkdir(parents=True, exist_ok=True)
                (kept / f"{number}{path.suffix}").write_text(path.read_text())
                (kept / f"{number}.txt").write_text(f"status {status}\n{printed}")
            counts[f"{path.suffix} {outcome}"] += 1
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=4000)
    parser.add_argument("--descriptions", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", type=Path, default=Path("build/mutations"), help="for faults")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["LOOPGRAD_CACHE_DIR"] = cache
        counts = run(options.files, options.descriptions, options.seed, options.folder)
    for outcome, count in sorted(counts.items()):
        print(f"{count:6} {outcome}")
    sys.exit(any("FAULT" in outcome for outcome in counts))


if __name__ == "__main__":
    main()
