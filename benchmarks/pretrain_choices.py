"""Time the choices of generated programs, and train and evaluate models on all such trials so far.

`collect` adds to choice_trials.jsonl.xz after each program, and continues where it last stopped.
`train` writes the weights of each kind for which they beat the estimate on held-out programs.
`compare` replays searches on held-out programs, with that model, the MLP and XGBoost.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import importlib
import itertools
import math
import pkgutil
import statistics
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import generators
from loopgrad.choices import chooser, model, weights
from loopgrad.choices.model import Weights
from loopgrad.choices.settings import NONE, OTHERS
from loopgrad.costmodel import calibration, files
from loopgrad.costmodel.calibration import Timed
from loopgrad.costmodel.model import Features, Group, Samples
from loopgrad.costmodel.transfer import Learner
from loopgrad.driver import compiler
from loopgrad.store import choice_queries, exchange, queries
from loopgrad.support.files import write_whole
from loopgrad.tuning.bench import LocalBench
from loopgrad.tuning.choices.search import ChoiceSearch
from loopgrad.tuning.choices.tuner import ChoiceTuner
from loopgrad.tuning.extraction import Program
from loopgrad.tuning.workers import Failure, OutOfTime
from measuring import empty_store

TRIALS = Path(__file__).with_name("choice_trials.jsonl.xz")
_PLACES, _GUIDED, _FOLDS, _NEAR_BEST = 2, 3, 5, 0.95
_KNOBS = 4
_LEAST_PLACES, _LEAST_GAIN = 12, 1.01

# Collecting.


def _generators(only: str) -> dict[str, Callable[..., Any]]:
    modules = (f"generators.{each.name}" for each in pkgutil.iter_modules(generators.__path__))
    every = (x for name in modules for x in importlib.import_module(name).GENERATORS)
    named = {f"{x.__module__.partition('.')[2]}.{x.__name__}": x for x in every}
    return {name: each for name, each in named.items() if only in name}


def _measure(name: str, generator: Any, bench: LocalBench, count: int, end: float) -> Iterator[str]:
    """Time the search's first candidates and some random ones, beside the untransformed place."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    # A trial is to show one candidate's effect, so all other places stay as they are.
    options = dataclasses.replace(compiler.runnable("cpu"), forced=f"{OTHERS}: {NONE}")
    with chooser.watching() as made:
        program = Program(*generator(rng), options)
    if not made:
        return
    program.key = name
    tuner = ChoiceTuner(program, [*made.values()], bench, pretrained=False)
    for place in sorted(tuner.places, key=lambda x: -x.search.propose(1)[0][1])[:_PLACES]:
        guided = [k for k, _ in place.search.propose(_GUIDED)]
        order = dict.fromkeys([0, *guided, *rng.permutation(len(place.knobs)).tolist()])
        failures = {x.failure for x in tuner.measure(place, [*order][1:count], end)} - {None}
        seconds = place.search.seconds
        figures = f"{1e3 * seconds[0]:.1f} ms, best {seconds[0] / min(seconds.values()):.2f}"
        yield " ".join([f"{place.choice.key}: {figures}", *map(str, failures)])
        place.best = place.start


def collect(path: Path, seconds: float, count: int, only: str) -> None:
    end, options = time.monotonic() + seconds, compiler.runnable("cpu")
    makers = _generators(only)
    if not makers:
        raise SystemExit(f"no generator has {only!r} in its name")
    if path.exists():
        queries.merge(exchange.read([path])[0])
    done = {row[1] for row in queries.dump(options.machine)["choice_trials"]}
    numbers = [each.rpartition("/") for each in done]
    firsts = {x: 1 + max((int(n) for y, _, n in numbers if y == x), default=-1) for x in makers}
    with contextlib.closing(LocalBench(options.hardware, options.threads)) as bench:
        for n, kind in ((n, x) for n in itertools.count() for x in makers if n >= firsts[x]):
            if time.monotonic() > end:
                return
            try:
                for line in _measure(f"{kind}/{n}", makers[kind], bench, count, end):
                    print(f"{kind}/{n}", line, flush=True)
            except (Failure, OutOfTime) as error:
                print(f"{kind}/{n}:", str(error) or "out of time", flush=True)
            write_whole(path, exchange.to_bytes(queries.dump(), path))


# Evaluating.


def _folds(path: Path) -> list[tuple[list[Timed], list[Timed]]]:
    """For each fold, the places to learn from and those of the programs that it holds out."""
    stored = choice_queries.trials_in(exchange.read([path])[0])
    names = sorted({each.program for each in stored})
    found: list[list[Timed]] = [[] for _ in range(_FOLDS)]
    for each in stored:
        timed = each.timed()
        pairs = sorted(zip(*timed[2:], strict=True), key=lambda pair: pair[0].knobs)
        if each.has_known_sizes and len(pairs) > 1 and not pairs[0][0].knobs:
            first_to_last = Timed(*timed[:2], *zip(*pairs, strict=True))
            found[names.index(each.program) % _FOLDS].append(first_to_last)
    if not all(found):
        raise SystemExit(f"{path} has too few programs; run `collect` first")
    return [([x for other in found if other is not held for x in other], held) for held in found]


def _untuned(group: Timed, learned: Weights) -> int:
    seconds = [model.predict(group.kind, x, group.chip, learned).seconds for x in group.candidates]
    return model.favourite(group.candidates, seconds, group.chip)


def _source(learned: Weights) -> str:
    rows = (f'    "{name}": {tuple(round(x, 2) for x in row)},\n' for name, row in learned.items())
    entries = "".join(["\n", *rows]) if learned else ""
    return f'"""{weights.__doc__}"""\n\nWEIGHTS: dict[str, tuple[float, ...]] = {{{entries}}}\n'


def _only(learned: Weights, kinds: Sequence[str]) -> Weights:
    """The weights of some kinds, with the shared ones added in. Other kinds keep the estimate."""
    shared = np.array(learned[model.SHARED])
    own = {name: row for name, row in learned.items() if name.partition(",")[0] in kinds}
    return {name: (row + shared * (name in kinds)).tolist() for name, row in own.items()}


def train(path: Path) -> None:
    folds, speedups, better = _folds(path), dict[str, list[list[float]]](), []
    for known, held in folds:
        learned = calibration.fit(known, {})
        for each in held:
            taken = [each.seconds[_untuned(each, x)] for x in ({}, learned)]
            row = [each.seconds[0] / x for x in (*taken, min(each.seconds))]
            speedups.setdefault(each.kind, []).append(row)
    print("| Kind | Places | Estimate | Learned | Best timed |\n|---|---|---|---|---|")
    for kind, rows in sorted(speedups.items()):
        means, least = np.exp(np.log(rows).mean(axis=0)), np.min(rows, axis=0)
        cells = (f"{x:.3f} (least {y:.2f})" for x, y in zip(means, least, strict=True))
        print(f"| {kind} | {len(rows)} | {' | '.join(cells)} |")
        is_safe = least[1] >= min(least[0], _NEAR_BEST)
        if len(rows) >= _LEAST_PLACES and means[1] >= _LEAST_GAIN * means[0] and is_safe:
            better.append(kind)
    learned = calibration.fit([each for _, held in folds for each in held], {})
    Path(weights.__file__).write_text(_source(_only(learned, better)), encoding="utf-8")
    print(f"\nKinds with learned weights: {', '.join(better) or 'none'}.")


def _group(timed: Timed, kinds: Sequence[str]) -> Group:
    """A place as the kernels' cost models see one: its kind, its knobs and the estimate's terms."""
    terms = np.array([model.predict(timed.kind, x, timed.chip, {}) for x in timed.candidates])
    total = terms.sum(axis=1, keepdims=True)
    knobs = np.array([[*x.knobs, *[0] * _KNOBS][:_KNOBS] for x in timed.candidates], float)
    facts = [[timed.kind == kind for kind in kinds] + [bool(x.knobs)] for x in timed.candidates]
    relative = terms / total[0], np.log(total / total[0]), total.min() / total, np.log(total)
    values = np.column_stack([*relative, np.log1p(np.abs(knobs)), facts]).astype(np.float32)
    features = Features(tuple(map(str, range(values.shape[1]))), values)
    return Group(features, np.array(timed.seconds))


def _by_process(timed: Timed, learned: Weights) -> Iterator[int]:
    terms = [model.predict(timed.kind, x, timed.chip, learned) for x in timed.candidates]
    k = _untuned(timed, learned)
    search = ChoiceSearch([x.knobs for x in timed.candidates], terms, k, 1.0)
    while True:
        yield k
        search.seconds[k] = timed.seconds[k]
        k = search.propose(1)[0][0]


def _by_learner(group: Group, learner: Learner) -> Iterator[int]:
    tried: list[int] = []
    while True:
        scores = (
            np.add(*learner.predict(group.features))
            if tried
            else learner.predict(group.features).mean
        )
        scores[tried] = -math.inf
        tried.append(int(np.argmax(scores)))
        yield tried[-1]
        learner.learn([Group(group.features.take(tried), group.seconds[tried])])


def compare(path: Path) -> None:
    folds, results = _folds(path), dict[str, list[tuple[float, float]]]()
    kinds = sorted({x.kind for _, held in folds for x in held})
    for known, held in folds:
        learned, samples = calibration.fit(known, {}), Samples([_group(x, kinds) for x in known])
        bases = [files.kind_named(kind).train(samples, 0) for kind in files.KINDS]
        for timed in held:
            speeds = min(timed.seconds) / np.array(timed.seconds)
            orders = {"estimate": _by_process(timed, {}), "learned": _by_process(timed, learned)}
            for base in bases:
                orders[base.kind] = _by_learner(_group(timed, kinds), Learner(type(base), base, 0))
            for name, order in orders.items():
                first = next(order)
                tried = itertools.chain([first], order)
                trials = next(n for n, k in enumerate(tried) if speeds[k] >= _NEAR_BEST)
                results.setdefault(name, []).append((speeds[first], trials))
            # Random search starts from the untuned choice too. This is the mean over all orders.
            start, good = speeds[_untuned(timed, learned)], np.sum(speeds >= _NEAR_BEST)
            trials = 0 if start >= _NEAR_BEST else len(speeds) / (good + 1)
            results.setdefault("learned, then random", []).append((start, trials))
    print("| Model | First choice's share of the best speed | Trials to 95% |\n|---|---|---|")
    for name, rows in results.items():
        firsts, counts = zip(*rows, strict=True)
        print(f"| {name} | {statistics.geometric_mean(firsts):.3f} | {np.mean(counts):.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("collect", "train", "compare"))
    parser.add_argument("--trials", type=Path, default=TRIALS, metavar="FILE")
    parser.add_argument("--seconds", type=float, default=600, help="the time limit of collect")
    parser.add_argument("--candidates", type=int, default=8, help="how many to time at a place")
    parser.add_argument("--only", default="", help="a part of the generators' names")
    options = parser.parse_args()
    with empty_store():
        if options.action == "collect":
            collect(options.trials, options.seconds, options.candidates, options.only)
        else:
            {"train": train, "compare": compare}[options.action](options.trials)


if __name__ == "__main__":
    main()
