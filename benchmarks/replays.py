"""Tune each machine of a folder of tables from the others, beside the baselines.

Each CSV file holds one kernel's whole space on one machine, as `loopgrad replay` reads it.
"""

from __future__ import annotations

import argparse
import multiprocessing
from pathlib import Path

import numpy as np

import plots
from loopgrad.costmodel import files
from loopgrad.tuning import replay, tables

TRIALS = 32


def _curves(target: tables.Table, others: list[tables.Table], seeds: int) -> dict[str, np.ndarray]:
    """After each trial, the optimum's time over the best so far, as a mean over the seeds."""

    def curve(visited: list[int]) -> np.ndarray:
        return target.times.min() / np.minimum.accumulate(target.times[visited])

    def searched(
        histories: list[tables.Table], kind: str, strategy: str = "evolution"
    ) -> np.ndarray:
        search = replay.Replay(target.columns, histories, kind)
        runs = (
            search.run(target.times.__getitem__, TRIALS, strategy, seed) for seed in range(seeds)
        )
        return np.mean([curve(visited) for visited, _ in runs], axis=0)

    space = replay.TableSpace(target.columns)
    order = np.argsort(-np.nanmean(replay.history_speeds(space, others), axis=1))
    return {
        "random": searched([], replay.DEFAULT_KIND, "random"),
        "others' mean": curve(space.first_rows[order[:TRIALS]]),
        **{f"{kind}, cold": searched([], kind) for kind in files.KINDS},
        **{kind: searched(others, kind) for kind in files.KINDS},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--plot", metavar="NAME", help="draw the curves into docs/NAME.svg")
    options = parser.parse_args()
    found = [tables.read(path) for path in sorted(options.folder.glob("*.csv"))]
    if len(found) < 2:
        parser.error("the folder must hold two tables or more")
    work = [(each, [x for x in found if x is not each], options.seeds) for each in found]
    with multiprocessing.get_context("spawn").Pool() as pool:
        rows = dict(zip((x.path.stem for x in found), pool.starmap(_curves, work, 1), strict=True))
    arms = list(next(iter(rows.values())))
    rows["Mean"] = {arm: np.mean([each[arm] for each in rows.values()], axis=0) for arm in arms}
    print(f"| Machine | {' | '.join(arms)} |\n|---|" + "--:|" * len(arms))
    for name, curves in rows.items():
        print(f"| {name} |", *(f"{curve[-1]:.3f} |" for curve in curves.values()))
    if options.plot:
        figure, axes = plots.figure()
        for arm, curve in rows["Mean"].items():
            axes.plot(1 + np.arange(len(curve)), curve, label=arm)
        axes.set(xlabel="Trials", ylabel="Share of the optimum's speed")
        axes.legend(fontsize="small")
        plots.save(figure, options.plot)


if __name__ == "__main__":
    main()
