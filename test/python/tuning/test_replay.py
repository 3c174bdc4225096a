"""Replaying the search over tables."""

import itertools
import math
import random
import statistics

import numpy as np
import pytest

import loopgrad as lg
from loopgrad.tuning import tables
from loopgrad.tuning.replay import Replay

SETTINGS = list(itertools.product(*[[1, 2, 4, 8, 16, 32]] * 3, ["row", "column"]))


def timing(peak, layout="row"):
    def time(*setting):
        distance = sum(math.log2(x / y) ** 2 for x, y in zip(setting, peak, strict=False))
        return (
            math.inf
            if math.prod(setting[:3]) > 8192
            else (1 + distance / 8) * (1 if setting[3] == layout else 1.2)
        )

    return time


def table(time, settings=SETTINGS):
    columns = {
        name: [x if isinstance(x, str) else float(x) for x in column]
        for name, column in zip("xyzl", zip(*settings, strict=True), strict=True)
    }
    return tables.Table("table", columns, np.array([time(*each) for each in settings]))


TARGET = table(timing((4, 16, 2)))
ALIKE = [table(timing(peak)) for peak in ((4, 8, 2), (8, 16, 2))]
UNLIKE = [table(timing(peak, "column")) for peak in ((32, 1, 16), (16, 2, 32))]


def quality(replay, trials, strategy="evolution"):
    runs = (replay.run(TARGET.times.__getitem__, trials, strategy, seed) for seed in range(3))
    found = [(1 / TARGET.times[visited].min(), trust) for visited, trust in runs]
    return tuple(map(statistics.fmean, zip(*found, strict=True)))


@pytest.mark.slow
@pytest.mark.parametrize("model", ["mlp", "trees"])
def test_histories_help_and_bad_ones_are_overcome(model):
    cold, helped, misled = (Replay(TARGET.columns, each, model) for each in ([], ALIKE, UNLIKE))
    assert quality(helped, 8)[0] > max(0.95, quality(cold, 8)[0])
    found, trust = quality(misled, 40)
    assert found > 0.9 and trust < 0.5


@pytest.mark.parametrize("strategy", ["evolution", "annealing", "random"])
def test_only_visited_times_are_seen_and_each_once(strategy):
    seen = []
    replay = Replay(TARGET.columns, ALIKE, "trees")
    visited, _ = replay.run(lambda row: seen.append(row) or TARGET.times[row], 25, strategy, 0)
    assert seen == visited and len(set(visited)) == 25


def test_the_order_of_rows_does_not_matter():
    shuffled = random.Random(0).sample(SETTINGS, len(SETTINGS))
    found = []
    for own, others in ((SETTINGS, shuffled), (shuffled, SETTINGS)):
        target, history = table(timing((4, 16, 2)), own), table(timing((4, 8, 2)), others)
        visited, _ = Replay(target.columns, [history], "trees").run(
            target.times.__getitem__, 12, "evolution", 0
        )
        found.append([own[row] for row in visited])
    assert found[0] == found[1]


@pytest.mark.parametrize("model", ["mlp", "trees"])
@pytest.mark.parametrize("time", [timing((1, 1, 1)), lambda *_: math.inf, lambda *_: 1.0])
@pytest.mark.parametrize("rows", [1, 9])
def test_a_small_table_is_visited_whole(model, time, rows):
    small = table(time, SETTINGS[:rows])
    visited, _ = Replay(small.columns, ALIKE, model).run(
        small.times.__getitem__, 50, "evolution", 0
    )
    assert sorted(visited) == list(range(rows))


def test_a_history_may_cover_part_of_the_table():
    part = table(timing((4, 16, 2)), SETTINGS[::3])
    assert quality(Replay(TARGET.columns, [part], "trees"), 24)[0] > 0.85


def test_a_history_of_something_else():
    with pytest.raises(lg.Error, match="no column named"):
        Replay(TARGET.columns, [TARGET._replace(columns={"x": TARGET.columns["x"]})], "trees")
    with pytest.raises(lg.Error, match="no time for any setting"):
        Replay(TARGET.columns, [table(lambda *_: 1.0, [(3, 3, 3, "row")])], "trees")
