"""Tuning, storing and pinning choices. The program has a choice that changes nothing."""

import math
import re
import shutil

import numpy as np
import pytest

import loopgrad as lg
from helpers.paths import RELEASED
from helpers.tuning_cases import ScriptedBench
from loopgrad.choices import model
from loopgrad.choices.candidates import Candidate, Work
from loopgrad.choices.chip import Chip
from loopgrad.choices.chooser import Chooser
from loopgrad.costmodel import calibration
from loopgrad.driver import pipeline
from loopgrad.store import database, exchange, queries
from loopgrad.tuning import program
from loopgrad.tuning.choices import programs
from loopgrad.tuning.choices.search import ChoiceSearch
from loopgrad.tuning.runner import WrongResult

pytestmark = pytest.mark.usefixtures("empty_store")

X = np.arange(4.0)
TILES = [2**k for k in range(12)]


def candidates(best=256):
    def tiled(n):
        flops = 1e9 * (0.5 + 0.05 * abs(math.log2(n / best)))
        return Candidate((n,), f"tiles of {n}", [Work(flops=flops)])

    return [Candidate((), "as written", [Work(flops=1e9)]), *map(tiled, TILES)]


def seconds(setting):
    """The model's favourite is 256, and the fastest is 32."""
    found = re.search(r"@4: (\w+)", setting)
    knob = found[1] if found else "256"
    return 3.0 if knob == "none" else 1 + 0.2 * abs(math.log2(int(knob) / 32))


@pytest.fixture
def compiles(monkeypatch):
    """The knobs that each compile takes."""
    taken, plan = [], pipeline.plan

    def choosing(module, options):
        chooser = Chooser(module, options.choices_option.split('"')[1])
        taken.append(chooser.choose("toy", "", (4,), module.location, candidates()).knobs)
        return plan(module, options)

    monkeypatch.setattr(pipeline, "plan", choosing)
    return taken


@pytest.fixture
def tune(monkeypatch, compiles):
    def run(times=seconds, **options):
        monkeypatch.setattr(program, "LocalBench", ScriptedBench(lambda *_: 1.0, times))
        return lg.tune(double, X, **{"progress": False, "table": False} | options)

    return run


def double(x):
    return 2 * x


def the_choice():
    (found,) = lg.list_choices(double, X)
    return found


def test_the_fastest_candidate_is_found_stored_and_used(tune, compiles):
    compiled = lg.jit(lambda x: 2 * x)
    compiled(X)
    assert (the_choice().knobs, the_choice().source) == ("256", "predicted")
    result = tune(seconds=600)
    assert result.trials < len(TILES) and result.is_at_limit
    assert result.choices_speedup == pytest.approx(1.6)
    assert "now: tiles of 32 (was: tiles of 256)" in str(result)
    assert (the_choice().knobs, the_choice().source) == ("32", "tuned")
    compiles.clear()
    compiled(X), compiled(X)
    assert compiles == [(32,)]
    assert [(x.taken, x.source) for x in compiled.profile(X).choices] == [("tiles of 32", "stored")]


def test_a_second_run_resumes(tune):
    first, second = (tune(lambda _: 1.0, trials=4, search="random") for _ in range(2))
    assert second.choices[0].trials == 1 + first.trials + second.trials > first.choices[0].trials
    assert "unchanged: tiles of 256" in str(second) and the_choice().source == "predicted"


def test_a_pin_wins_until_it_is_removed(tune):
    assert lg.pin(the_choice(), "none") == "none"
    result = tune(trials=8)
    assert (result.trials, result.choices[0].note) == (0, "pinned")
    assert (the_choice().knobs, the_choice().source) == ("none", "pinned")
    with pytest.raises(ValueError, match="no candidate 7"):
        lg.pin(the_choice(), "7")
    lg.unpin(the_choice())
    assert the_choice().knobs == "256"


def test_choices_survive_an_export_and_an_upgrade(tune, empty_store, tmp_path):
    tune(seconds=600)
    rows = queries.dump()
    (path := tmp_path / "store.jsonl").write_bytes(exchange.to_bytes(rows, path))
    empty_store.unlink()
    read, bad = exchange.read([path])
    queries.merge(read)
    assert not bad and queries.dump() == rows and rows["choice_trials"]
    database.transact(lambda x: x.execute("UPDATE choices SET compiler = 'old'"), writes=True)
    assert the_choice().knobs == "32"


def test_a_released_store_takes_choices_and_keeps_its_rows(tune, empty_store):
    empty_store.parent.mkdir()
    shutil.copyfile(released := RELEASED / "0.1.0" / "tuning.sqlite", empty_store)
    before = queries.dump()
    assert empty_store.read_bytes() == released.read_bytes()
    tune(trials=4)
    after = queries.dump()
    assert after["choice_trials"] and all(after[x] == before[x] for x in before if before[x])


def test_the_search_follows_its_trials_where_the_model_is_wrong():
    offered = candidates(best=2048)
    predicted = [model.predict("toy", each, Chip(), {}) for each in offered]
    search = ChoiceSearch([each.knobs for each in offered], predicted, len(TILES), 1.0)
    for k in (len(TILES), *[None] * 6):
        k = k or search.propose(1)[0][0]
        search.seconds[k] = seconds(f"@4: {TILES[k - 1] if k else 'none'}")
    assert min(search.seconds.values()) <= 1.2


def test_weights_are_learned_from_ratios_alone():
    rng, chip = np.random.default_rng(0), Chip()
    truth = {model.SHARED: (0, 0, math.log(3), *[0] * 7)}

    def group():
        works = [Work(flops=1e9 * x, functions=3e7 * y) for x, y in rng.random((6, 2))]
        offered = [Candidate((k + 1,), "", [x]) for k, x in enumerate(works)]
        times = [model.predict("toy", x, chip, truth).seconds for x in offered]
        return calibration.Timed("toy", chip, offered, rng.uniform(1, 50) * np.array(times))

    def error(weights):
        predicted = [model.predict("toy", x, chip, weights).seconds for x in held.candidates]
        return np.std(np.log(predicted / held.seconds))

    held = group()
    assert error(calibration.fit([group() for _ in range(12)], {})) < error({}) / 3


def test_results_are_checked():
    expected = [np.array([1, 2, np.nan], np.float32), np.full(2, 1e-8, np.float32), np.arange(2)]
    programs.check([expected[0] * np.float32(1 + 1e-6), -expected[1], expected[2]], expected)
    for k, wrong in enumerate(([1, 2, 3], [0, 0.01], [0, 2])):
        with pytest.raises(WrongResult, match="1 elements differ"):
            programs.check([*expected[:k], np.array(wrong), *expected[k + 1 :]], expected)


@pytest.mark.slow
def test_workers_time_a_program_that_writes_to_a_strided_argument(compiles, monkeypatch):
    def bump(a):
        a[0] += 1

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    view = np.zeros((1024, 1024))[::-2, ::2]
    result = lg.tune(bump, view, trials=1, search="random", progress=False, table=False)
    assert (result.trials, result.failed, result.choices[0].note) == (1, 0, "")
    assert not view.any()


@pytest.mark.parametrize("is_faster", [True, False])
def test_a_favourite_that_needs_tuning_is_confirmed_first(is_faster, tune, compiles, monkeypatch):
    first, *others = candidates()
    marked = [first, *(each._replace(needs_tuning=True) for each in others)]
    monkeypatch.setitem(globals(), "candidates", lambda: marked)

    def times(setting):
        return (0.5 if is_faster else 2.0) if re.search(r"@4: \d", setting) else 1.0

    (row,) = tune(times, trials=0).choices
    assert compiles[0] == () and row.trials == 0

    assert the_choice().source == ("tuned" if is_faster else "predicted")
