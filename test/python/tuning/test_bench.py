"""Whatever a candidate does, it costs one failed trial."""

import contextlib
import fcntl
import math
import os
import signal
import time

import numpy as np
import pytest

from helpers.tuning_cases import arrays, task
from loopgrad.schedule import plan
from loopgrad.targets import registry
from loopgrad.tuning import bench as benches
from loopgrad.tuning import tasks
from loopgrad.tuning.workers import Failure, OutOfTime, Worker


@pytest.fixture(scope="module")
def shared_bench():
    """Its worker processes are slow to start, so the tests share them."""
    with contextlib.closing(benches.LocalBench(registry.host(), 2)) as made:
        yield made


@pytest.fixture
def bench(shared_bench, empty_store):
    shared_bench._built.clear()
    shared_bench._recent.clear()
    return shared_bench


def measure_with_faulty_code(bench, good, old, new):
    """The timings of a sound plan, of one whose code was built from changed IR, and of a third."""
    plans = [plan.changed(good.default, {"lanes": n}) for n in (1, 2, 4)]
    assert old in good.text
    bench._built[good, plans[1]] = tasks.build(
        good._replace(text=good.text.replace(old, new)), plans[1]
    )
    first, faulty, last = bench.measure(good, plans, 2, None, math.inf).timings
    assert (len(first.ratios), len(last.ratios), faulty.ratio) == (2, 2, math.inf)
    return faulty.failure


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "failure"),
    [
        ("arith.mulf", "arith.addf", "differ from the reference"),
        ("[61, 97, 83] reductions", "[61, 97, 82] reductions", "differ from the reference"),
        ("[61, 97, 83] reductions", "[61, 96, 83] reductions", "61 elements differ"),
        ("arith.constant 64 : index", f"arith.constant {1 << 60} : index", "crashed"),
        ("to %arg0 step %c1", "to %arg0 step %c0", "hung"),
    ],
)
def test_a_faulty_candidate_fails_alone(bench, old, new, failure):
    assert failure in measure_with_faulty_code(bench, task(), old, new)


@pytest.mark.slow
def test_nans_do_not_hide_a_mistake(bench):
    logs = task(lambda a: np.sum(np.log(a), axis=1), *arrays((50, 90)))
    assert "differ" in measure_with_faulty_code(
        bench, logs, "[50, 90] reductions", "[50, 89] reductions"
    )


@pytest.mark.slow
def test_a_plan_that_does_not_compile(bench):
    good = task()
    bad = plan.changed(good.default, {"tiles": [8, 8, 8], "parallel": [0, 2]})
    assert "did not compile" in bench.measure(good, [bad], 1, None, math.inf).timings[0].failure


@pytest.mark.slow
def test_clear_losers_are_timed_once(bench, monkeypatch):
    monkeypatch.setattr(benches, "_CUTOFFS", (1e-3,))
    good = task()
    (timing,) = bench.measure(
        good, [plan.changed(good.default, "lanes = 1")], 5, 1.0, math.inf
    ).timings
    assert len(timing.ratios) == 1


def scripted_measurements(bench, monkeypatch, times, rounds):
    """The default plan's time comes first, and then the candidate's and the default's in turn."""
    call, good = Worker.call, task()

    def scripted(self, function, *args, **kwargs):
        if function is tasks.build:
            return call(self, function, *args, **kwargs)
        if not times:
            raise OutOfTime
        return times.pop(0)

    monkeypatch.setattr(Worker, "call", scripted)
    while times:
        yield bench.measure(good, [plan.changed(good.default, "lanes = 1")], rounds, None, math.inf)


@pytest.mark.slow
def test_a_disturbed_round_does_not_count_against_a_plan(bench, monkeypatch):
    (measurement,) = scripted_measurements(
        bench, monkeypatch, [4.0, 9.0, 4.0, 2.0, 7.0, 4.0, 8.0], 3
    )
    assert measurement.timings == [benches.Timing((9 / 4, 2 / 4, 4 / 7), 3 / 5)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("later", "ratio"),
    [
        ([5.0, 6.0, 5.0], 1.2),  # Drift.
        ([12.0, 6.0, 12.0, 4.0, 6.0, 4.0], 1.5),
        ([12.0, 6.0, 12.0, 12.0, 24.0, 12.0], 2.0),  # The machine stays slow.
        ([12.0, 6.0, 12.0], 0.5),  # No time is left.
    ],
)
def test_a_measurement_with_a_slow_default_plan_is_run_once_more(bench, monkeypatch, later, ratio):
    _, measurement = scripted_measurements(bench, monkeypatch, [4.0, 6.0, 4.0, *later], 1)
    assert measurement.timings[0].ratio == ratio


@pytest.mark.slow
def test_nothing_is_built_while_anything_is_timed(bench, monkeypatch):
    events, call = [], Worker.call

    def logged(self, function, *args, **kwargs):
        events.append(function.__name__)
        try:
            return call(self, function, *args, **kwargs)
        finally:
            events.append(function.__name__)

    monkeypatch.setattr(Worker, "call", logged)
    good = task()
    bench.measure(
        good, [plan.changed(good.default, {"lanes": n}) for n in (1, 2)], 2, None, math.inf
    )
    assert events == sorted(events) and set(events) == {"build", "sample"}


def test_tuners_share_a_timing_lock(empty_store):
    empty_store.parent.mkdir()
    with empty_store.with_suffix(".lock").open("a") as other:
        with benches.timing_lock(is_timing=True, deadline=math.inf), pytest.raises(BlockingIOError):
            fcntl.flock(other, fcntl.LOCK_SH | fcntl.LOCK_NB)
        with benches.timing_lock(is_timing=False, deadline=math.inf):
            fcntl.flock(other, fcntl.LOCK_SH | fcntl.LOCK_NB)


@pytest.mark.slow
def test_a_worker_persists_until_it_is_lost():
    with contextlib.closing(Worker()) as worker:

        def call(*args, limit=60, deadline=math.inf):
            return worker.call(*args, limit=limit, deadline=deadline)

        first = call(os.getpid)
        assert call(os.getpid) == first != os.getpid()
        with pytest.raises(Failure, match="crashed: Abort"):
            call(os.abort)
        os.kill(second := call(os.getpid), signal.SIGKILL)
        os.waitid(os.P_PID, second, os.WEXITED | os.WNOWAIT)
        assert call(os.getpid) != second
        with pytest.raises(OutOfTime):
            call(time.sleep, 60, deadline=time.monotonic() + 0.2)
        assert call(abs, -1) == 1
