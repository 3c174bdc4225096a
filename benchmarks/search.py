"""How much the cost model helps: in ranking, against random search, and in transfer.

No search here sees the default plan, which is often near the best already. The least of many noisy
times is biased low, so all plans that decide a figure are timed again, in many interleaved rounds.
"""

from __future__ import annotations

import itertools
import math
import statistics
import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

import operators
import plots
from loopgrad.costmodel import files
from loopgrad.costmodel.model import Model
from loopgrad.costmodel.transfer import Learner
from loopgrad.schedule.plan import Plan
from loopgrad.store import exchange, queries
from loopgrad.support import cores
from loopgrad.targets.cpu.plans import features
from loopgrad.tuning import training
from loopgrad.tuning.search import Search
from measuring import SEEDS, TRIALS, Testbed, testbed
from thresholds import at_least, at_most

UNSEEN = [operators.BENCHMARK[k] for k in (2, 3, 4, 5, 7)]
TRANSFERRED = [operators.BENCHMARK[k] for k in (2, 3, 5)]
GOAL = 0.95
_SAME = 0.98  # Speeds within this ratio differ by less than the machine's noise.
_RANDOM_TRIALS, _COLD_TRIALS, _WARM_TRIALS = 120, 96, 48
_ROUNDS, _REMEASURE_ROUNDS, _CONTENDERS = 5, 45, 20


class Variant(NamedTuple):
    """One way to search: a kind of cost model, its pretrained weights if any, and a strategy."""

    kind: str
    base: Model | None
    strategy: str = "evolution"

    @property
    def trials(self) -> int:
        if self.strategy == "random":
            return _RANDOM_TRIALS
        return _COLD_TRIALS if self.base is None else _WARM_TRIALS


class Experiment:
    """Searches on one kernel. A plan's time is kept relative to that of the default plan."""

    def __init__(self, machine: Testbed, case: operators.Case) -> None:
        self._bench = machine.bench
        self._task = max(machine.tasks(case), key=lambda task: features.flops(task.shape))
        self.space = self._task.space(machine.rates)
        self.measured: dict[Plan, float] = {}
        self.remeasured: dict[Plan, float] = {}

    def _measure(
        self, plans: Iterable[Plan], into: dict[Plan, float], rounds: int, best: float | None
    ) -> None:
        if new := [plan for plan in dict.fromkeys(plans) if plan not in into]:
            timings = self._bench.measure(self._task, new, rounds, best, math.inf).timings
            into.update((plan, each.ratio) for plan, each in zip(new, timings, strict=True))

    def search(self, variant: Variant, seed: int) -> list[Plan]:
        learner = Learner(files.kind_named(variant.kind), variant.base, seed)
        search, tried = Search(self.space, learner, variant.strategy, [seed]), list[Plan]()
        while len(tried) < variant.trials:
            plans = self.space.plans(
                rows := search.propose(self._bench.batch, len(tried) / variant.trials)
            )
            self._measure(
                plans, self.measured, _ROUNDS, min(map(self.measured.get, tried), default=math.inf)
            )
            search.record(rows, [self.measured[plan] for plan in plans])
            tried += plans
            if variant.strategy != "random":
                learner.learn([search.group])
        return tried

    def best_so_far(self, tried: list[Plan]) -> list[Plan]:
        return [min(tried[: k + 1], key=self.measured.get) for k in range(len(tried))]

    def remeasure(self, runs: dict[str, list[list[Plan]]], others: Iterable[Plan] = ()) -> None:
        leads = [self.best_so_far(run) for each in runs.values() for run in each]
        leaders = itertools.chain.from_iterable(leads)
        # The cut-off comes from the median of the final times, since their minimum is biased low.
        near = 1.5 * statistics.median(self.measured[each[-1]] for each in leads)
        chosen = (plan for plan in (*leaders, *others) if self.measured[plan] <= near)
        self._measure(chosen, self.remeasured, _REMEASURE_ROUNDS, None)

    def time(self, plan: Plan) -> float:
        return self.remeasured.get(plan, self.measured[plan])

    def curves(self, runs: dict[str, list[list[Plan]]]) -> dict[str, np.ndarray]:
        """For each seed and trial, the leading plan's speed over the best known."""
        best = min(self.remeasured.values())
        return {
            name: best / np.array([[*map(self.time, self.best_so_far(run))] for run in each])
            for name, each in runs.items()
        }

    def top_five(self, plans: list[Plan], model: Model) -> list[Plan]:
        scores = model.predict(self.space.features(self.space.rows(plans))).mean
        return [plans[k] for k in np.argsort(-scores)[:5]]

    def scoring_rate(self, model: Model) -> float:
        rows, start = (
            self.space.decode(self.space.sample(np.random.default_rng(0), 1000)),
            time.perf_counter(),
        )
        model.predict(self.space.features(rows))
        return len(rows) / (time.perf_counter() - start)


def _needed(curves: np.ndarray, goal: float = GOAL) -> float:
    """The median trials to reach the goal. It is infinite if most seeds never do."""
    return statistics.median(
        1 + np.argmax(x >= goal) if x.max() >= goal else math.inf for x in curves
    )


def _shown(curves: np.ndarray, goal: float) -> str:
    needed, reached = _needed(curves, goal), np.median(curves[:, -1])
    return f"{needed:.0f}" if needed < math.inf else f"over {curves.shape[1]} ({reached:.2f})"


def _against_random(found: dict[str, dict[str, np.ndarray]], own: str) -> bool:
    """Where random search never reaches the goal, it counts as needing all its trials."""
    variants = list(next(iter(found.values())))
    print(f"\nTrials to reach {GOAL:.0%} of the best known, or else what was reached\n")
    print(f"| Kernel | {' | '.join(variants)} |\n|---|" + "--:|" * len(variants))
    for kernel, curves in found.items():
        print(f"| {kernel} |", *(f"{_shown(each, GOAL)} |" for each in curves.values()))
    shares = [_needed(x[own]) / min(_needed(x["random"]), _RANDOM_TRIALS) for x in found.values()]
    listed = ", ".join(f"{x:.2f}" if x < math.inf else "not reached" for x in shares)
    print(f"\nShares of random's trials: {listed}\n")
    return at_most("the largest share of random search's trials", max(shares), 1 / 3)


def _against_cold(found: dict[str, dict[str, np.ndarray]], warm: str, cold: str) -> bool:
    print("| Kernel | Cold start's result | Its trials | Trials with transfer | Share |")
    print("|---|" + "--:|" * 4)
    shares = []
    for kernel, curves in found.items():
        result = np.median(curves[cold][:, -1])
        goal = _SAME * result
        shares.append(_needed(curves[warm], goal) / _needed(curves[cold], goal))
        trials = (f"{_shown(curves[name], goal)} |" for name in (cold, warm))
        print(f"| {kernel} | {result:.2f} |", *trials, f"{shares[-1]:.2f} |")
    print()
    return at_most(f"{warm}: the largest share of a cold start's trials", max(shares), 1 / 4)


def _draw(axes, title: str, found: dict[str, dict[str, np.ndarray]]) -> None:
    for name in next(iter(found.values())):
        mean = np.mean([curves[name] for curves in found.values()], axis=(0, 1))
        axes.semilogx(1 + np.arange(len(mean)), mean, label=name, base=2)
    axes.axhline(GOAL, color="black", linestyle=":", linewidth=1)
    axes.set(title=title, xlabel="Trials", ylim=(0.4, 1))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.legend(fontsize="small")


def _unseen_shapes(axes) -> bool:
    models = {kind: files.read(files.shipped(kind)) for kind in files.KINDS}
    own = files.DEFAULT_KIND
    variants = {"random": Variant(own, None, "random")}
    variants |= {f"{kind}, cold": Variant(kind, None) for kind in models}
    variants |= {kind: Variant(kind, model) for kind, model in models.items()}
    variants[f"{own}, annealing"] = Variant(own, models[own], "annealing")
    print("| Kernel | Plans |", *(f"{kind}, top 1 | top 5 |" for kind in models))
    print("|---|" + "--:|" * (1 + 2 * len(models)))
    found, ranks, rates = {}, [], []
    with testbed("cpu", cores.thread_count()) as machine:
        for case in UNSEEN:
            experiment = Experiment(machine, case)
            runs = {
                name: [experiment.search(variant, seed) for seed in SEEDS]
                for name, variant in variants.items()
            }
            uniform = list(dict.fromkeys(plan for run in runs["random"] for plan in run))
            choices = [experiment.top_five(uniform, model) for model in models.values()]
            contenders = sum(choices, sorted(uniform, key=experiment.measured.get)[:_CONTENDERS])
            experiment.remeasure(runs, contenders)
            best = min(map(experiment.time, contenders))
            ranks.append([best / min(map(experiment.time, x[:n])) for x in choices for n in (1, 5)])
            rates.append([*map(experiment.scoring_rate, models.values())])
            found[case.name] = experiment.curves(runs)
            print(
                f"| {case.name} | {len(uniform)} |", *(f"{x:.3f} |" for x in ranks[-1]), flush=True
            )
    means = np.mean(ranks, axis=0)
    print("| Mean | |", *(f"{x:.3f} |" for x in means), end="\n\n")
    least = zip(models, np.min(rates, axis=0).round(-3), strict=True)
    listed = ", ".join(f"{kind} {rate:,.0f}" for kind, rate in least)
    print(f"Candidates scored a second, at the least: {listed}")
    met = [_against_random(found, own), _against_cold(found, own, f"{own}, cold")]
    _draw(axes, "Unseen shapes", found)
    top1, top5 = means.reshape(-1, 2)[files.KINDS.index(own)]
    met += [
        at_least("the mean top-1 score", top1, 0.92),
        at_least("the mean top-5 score", top5, 0.97),
        at_least("the number of candidates scored a second", np.min(rates), 10_000),
    ]
    return all(met)


def _other_hardware(axes) -> bool:
    records, own = queries.trials_in(exchange.read([TRIALS])[0]), files.DEFAULT_KIND
    narrow = [x for x in records if (x.machine.vector_bytes, x.machine.threads) == (16, 1)]
    variants = {
        "cold": Variant(own, None),
        "from SSE4": Variant(own, training.train(narrow, own, seed=0)),
    }
    found = {}
    with testbed("avx2", 2) as machine:
        for case in TRANSFERRED:
            experiment = Experiment(machine, case)
            runs = {
                name: [experiment.search(variant, seed) for seed in SEEDS]
                for name, variant in variants.items()
            }
            experiment.remeasure(runs)
            found[case.name] = experiment.curves(runs)
    print("AVX2 on two threads, from a model of SSE4 on one\n")
    _draw(axes, "AVX2 on two threads", found)
    return _against_cold(found, "from SSE4", "cold")


def run(rounds: int) -> bool:
    figure, (left, right) = plots.figure(1, 2, (9, 3.6), sharey=True)
    met = [_unseen_shapes(left), _other_hardware(right)]
    left.set(ylabel="Speed over the best known")
    plots.save(figure, "search")
    return all(met)
