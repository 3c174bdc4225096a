"""Building plans in parallel, and then timing them in turn while nothing else runs."""

from __future__ import annotations

import contextlib
import fcntl
import math
import queue
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Protocol

from loopgrad.runtime.executable import Executable
from loopgrad.schedule.plan import Plan
from loopgrad.support import cores
from loopgrad.support.files import cache_root
from loopgrad.targets.interface import Target
from loopgrad.tuning import runner, tasks
from loopgrad.tuning.tasks import Task
from loopgrad.tuning.workers import Failure, OutOfTime, Worker

_MAX_WORKERS, _MAX_BUILT = 16, 512
_BUILD_SECONDS, _REFERENCE_SECONDS = 30.0, 600.0
_HANG_SECONDS, _HANG_RUNS = 2.0, 30
_LOSERS = 3.0, 1.5, 1.25, 1.15, 1.1
"""After each round, a candidate this many times slower than the best is timed no further."""
_DISTURBED, _RECENT_RACES = 1.5, 5
"""A race is disturbed if the default plan takes this many times as long as in the recent ones."""
_TURN_WAIT_SECONDS = 5.0


class Timing(NamedTuple):
    ratios: tuple[float, ...] = ()
    """Its time over the default plan's, in each round. So the machine's drift cancels."""
    ratio: float = math.inf
    """Its typical time over the default plan's."""
    failure: str | None = None


class Race(NamedTuple):
    seconds: float
    """Of the default plan."""
    timings: list[Timing]


class Bench(Protocol):
    """Machines of one kind."""

    hardware: Target
    threads: int
    batch: int
    """How many plans keep them busy."""

    def race(
        self, task: Task, plans: Sequence[Plan], rounds: int, best: float | None, seconds: float
    ) -> Race:
        """Check and time plans, interleaved with the default one, within `seconds`.

        Losers are dropped early if `best`, the least ratio so far, is given. It raises OutOfTime,
        or Failure if the default plan itself fails.
        """


def _typical(times: Sequence[float]) -> float:
    """The mean of the faster two thirds.

    A cold start or a busy neighbour spoils the slowest, and a brief rise of the clock the least.
    """
    return statistics.fmean(sorted(times)[: round(2 * len(times) / 3)])


@contextlib.contextmanager
def turn(*, is_timing: bool, deadline: float) -> Iterator[None]:
    """Tuners that share a store take turns: any number build at once, or else one times."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            file = held.enter_context((cache_root() / "tuning.lock").open("a"))
            until = min(deadline, time.monotonic() + _TURN_WAIT_SECONDS)
            while time.monotonic() < until:  # The other one may have been suspended.
                try:
                    fcntl.flock(
                        file, (fcntl.LOCK_EX if is_timing else fcntl.LOCK_SH) | fcntl.LOCK_NB
                    )
                    break
                except BlockingIOError:
                    time.sleep(0.002)
        yield


class LocalBench:
    def __init__(self, hardware: Target, threads: int) -> None:
        self.hardware, self.threads = hardware, threads
        self._workers = [Worker() for _ in range(min(cores.usable_cores(), _MAX_WORKERS))]
        self.batch = max(8, 2 * len(self._workers))
        self._built: dict[tuple[Task, Plan], Executable | Failure] = {}
        self._recent: dict[Task, list[float]] = {}
        self._threads = ThreadPoolExecutor(len(self._workers))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.close()

    def _build(
        self, task: Task, plans: Sequence[Plan], deadline: float
    ) -> list[Executable | Failure]:
        waiting: queue.SimpleQueue[Plan] = queue.SimpleQueue()
        for plan in dict.fromkeys(plans):
            if (task, plan) not in self._built:
                waiting.put(plan)

        def work(worker: Worker) -> None:
            with contextlib.suppress(queue.Empty):
                while plan := waiting.get_nowait():
                    try:
                        made = worker.call(
                            tasks.build, task, plan, limit=_BUILD_SECONDS, deadline=deadline
                        )
                    except Failure as failure:
                        made = Failure(f"did not compile: {failure}")
                    self._built[task, plan] = made
            worker.wait_until_ready(
                deadline
            )  # One that is still starting would disturb the timing.

        with turn(is_timing=False, deadline=deadline):
            running = [self._threads.submit(work, worker) for worker in self._workers]
            for error in [each.exception() for each in running]:
                if error is not None:
                    raise error
        found = {(task, plan): self._built.pop((task, plan)) for plan in dict.fromkeys(plans)}
        self._built = dict([*self._built.items()][-_MAX_BUILT:]) | found
        return [found[task, plan] for plan in plans]

    def race(
        self, task: Task, plans: Sequence[Plan], rounds: int, best: float | None, seconds: float
    ) -> Race:
        deadline = time.monotonic() + seconds
        reference, *built = self._build(task, [task.default, *plans], deadline)
        if isinstance(reference, Failure):
            raise reference
        race = self._time(task, reference, built, rounds, best, deadline)
        recent = self._recent.get(task, [])
        # A default plan that was held up would flatter all the others.
        if recent and race.seconds > _DISTURBED * statistics.median(recent):
            pairs = zip(built, race.timings, strict=True)
            built = [Failure(timing.failure) if timing.failure else x for x, timing in pairs]
            with contextlib.suppress(OutOfTime):
                race = self._time(task, reference, built, rounds, best, deadline)
        self._recent[task] = [*recent, race.seconds][-_RECENT_RACES:]
        return race

    def _time(
        self,
        task: Task,
        reference: Executable,
        built: Sequence[Executable | Failure],
        rounds: int,
        best: float | None,
        deadline: float,
    ) -> Race:
        timings = [Timing(failure=str(x) if isinstance(x, Failure) else None) for x in built]
        running = {k: each for k, each in enumerate(built) if isinstance(each, Executable)}
        anchors, times = list[float](), {k: list[float]() for k in running}

        def sample(code: Executable, hopeless: float, limit: float) -> float:
            arguments = task, reference, code, hopeless
            return float(
                self._workers[0].call(runner.sample, *arguments, limit=limit, deadline=deadline)
            )

        with turn(is_timing=True, deadline=deadline):
            anchors.append(sample(reference, math.inf, _REFERENCE_SECONDS))
            for number in range(rounds):
                hopeless = math.inf if best is None else _LOSERS[0] * best * anchors[-1]
                limit, found = _HANG_SECONDS + _HANG_RUNS * anchors[-1], {}
                # A driver compiles what it is given, and a simulator is slower than its clock.
                limit += _BUILD_SECONDS if task.hardware.has_device else 0
                for k in list(running)[:: -1 if number % 2 else 1]:
                    try:
                        found[k] = sample(running[k], hopeless, limit)
                    except Failure as failure:
                        timings[k] = Timing(failure=str(failure))
                        del running[k]
                        sample(reference, math.inf, _REFERENCE_SECONDS)  # The worker is new.
                anchors.append(sample(reference, math.inf, _REFERENCE_SECONDS))
                for k, own in found.items():
                    times[k].append(own)
                    ratios = *timings[k].ratios, own / min(anchors[-2:])
                    timings[k] = Timing(ratios, _typical(times[k]) / _typical(anchors))
                if best is not None and running:
                    lead = min(best, *(timings[k].ratio for k in running))
                    most = lead * _LOSERS[min(number, len(_LOSERS) - 1)]
                    running = {k: x for k, x in running.items() if min(timings[k].ratios) <= most}
                if built and not running:
                    break
        return Race(statistics.median(anchors), timings)
