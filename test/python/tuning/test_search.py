"""The search, on a space whose times are a formula."""

import numpy as np

from loopgrad.costmodel.files import kind_named
from loopgrad.costmodel.model import Features
from loopgrad.costmodel.transfer import Learner
from loopgrad.tuning.search import Search


class Grid:
    sizes = 2, 12, 12, 12

    def sample(self, rng, count):
        return rng.integers(self.sizes, size=(count, len(self.sizes)))

    scatter = sample

    def contains(self, points):
        return np.ones(len(points), bool)

    def decode(self, points):
        return points

    encode = decode

    def features(self, rows):
        return Features(("a", "b", "c", "d"), rows.astype(np.float32))


def test_a_choice_that_the_model_dislikes_still_gets_trials():
    learner = Learner(kind_named("trees"), None, 0)
    search = Search(Grid(), learner, "evolution", [0])
    rows = Grid().sample(np.random.default_rng(0), 60)
    rows[:, 0] = np.arange(60) < 3
    search.record(rows, 1 + 9 * rows[:, 0] + rows[:, 1:].sum(axis=1) / 100)
    learner.learn([search.group])
    proposed = search.propose(8, 0.1)
    assert 2 <= proposed[:, 0].sum() <= 4


def test_the_closing_descent_turns_one_knob_of_the_best_at_a_time():
    def seconds(rows):
        return 1 + np.abs(rows - lowest).sum(axis=1)

    lowest, learner = np.array([1, 3, 8, 5]), Learner(kind_named("trees"), None, 0)
    search = Search(Grid(), learner, "evolution", [0])
    rows = tried = Grid().sample(np.random.default_rng(0), 16)
    assert seconds(tried).min() > 2
    while seconds(tried).min() > 1:
        search.record(rows, seconds(rows))
        learner.learn([search.group])
        rows = search.propose(4, 1.0)
        best = tried[np.argmin(seconds(tried))]
        assert (rows != best).sum(axis=1).tolist() == [1] * 4
        tried = np.concatenate([tried, rows])
