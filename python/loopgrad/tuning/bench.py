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
from typing import Any, NamedTuple, Protocol

from loopgrad.runtime.executable import Executable
from loopgrad.schedule.plan import Plan
from loopgrad.support import cores
from loopgrad.support.files import cache_root
from loopgrad.targets.interface import Target
from loopgrad.tuning import runner, tasks
from loopgrad.tuning.choices import programs
from loopgrad.tuning.choices.programs import ProgramTask, Setting
from loopgrad.tuning.tasks import Task
from loopgrad.tuning.workers import Failure, OutOfTime, Worker

_MAX_WORKERS, _MAX_BUILT = 16, 512
_BUILD_SECONDS, _REFERENCE_SECONDS = 30.0, 600.0
_HANG_SECONDS, _HANG_RUNS = 2.0, 30
_CUTOFFS = 3.0, 1.5, 1.25, 1.15, 1.1
"""For each round: a candidate this many times slower than the best is dropped after it."""
_DISTURBED, _RECENT_MEASUREMENTS = 1.5, 5
"""A measurement is repeated if the default plan is this many times slower than in recent ones."""
_LOCK_WAIT_SECONDS = 5.0
_PROGRAM_BUILD_SECONDS = 600.0

AnyTask = Task | ProgramTask
AnyPlan = Plan | Setting
"""A kernel is timed with its plans, and a whole program in the same way with its settings."""


class Timing(NamedTuple):
    """One plan's time as a ratio to the default plan's, so that the machine's drift cancels."""

    ratios: tuple[float, ...] = ()
    """The ratio in each round."""
    ratio: float = math.inf
    """The ratio of the two plans' typical times."""
    failure: str | None = None


class Measurement(NamedTuple):
    seconds: float
    """The default plan's time."""
    timings: list[Timing]


class Bench(Protocol):
    """Builds and times plans, on one or more machines of one kind."""

    hardware: Target
    threads: int
    batch: int
    """How many plans it takes to keep the machines busy."""
    builders: int
    """How many plans it builds at once."""

    def measure(
        self,
        task: AnyTask,
        plans: Sequence[AnyPlan],
        rounds: int,
        best: float | None,
        seconds: float,
    ) -> Measurement:
        """Check and time plans, interleaved with the default one, within `seconds`.

        If `best`, the least ratio so far, is given, plans that are clearly slower are dropped
        early. Raises OutOfTime, or Failure if the default plan itself fails.
        """


def _typical(times: Sequence[float]) -> float:
    """The mean of the faster two thirds.

    A cold start or another process distorts the slowest times. The minimum would be distorted
    by a brief rise of the clock rate.
    """
    return statistics.fmean(sorted(times)[: round(2 * len(times) / 3)])


@contextlib.contextmanager
def timing_lock(*, is_timing: bool, deadline: float) -> Iterator[None]:
    """A lock among the tuners that share a store: shared for building, exclusive for timing."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            file = held.enter_context((cache_root() / "tuning.lock").open("a"))
            until = min(deadline, time.monotonic() + _LOCK_WAIT_SECONDS)
            while time.monotonic() < until:  # Give up in the end: the holder may be suspended.
                try:
                    fcntl.flock(
                        file, (fcntl.LOCK_EX if is_timing else fcntl.LOCK_SH) | fcntl.LOCK_NB
                    )
                    break
                except BlockingIOError:
                    time.sleep(0.002)
        yield


def _build(worker: Worker, task: AnyTask, plan: AnyPlan, deadline: float) -> Any:
    if isinstance(task, Task):
        return worker.call(tasks.build, task, plan, limit=_BUILD_SECONDS, deadline=deadline)
    call = programs.build, task.without_inputs, plan
    return worker.call(*call, limit=_PROGRAM_BUILD_SECONDS, deadline=deadline)


def _sample(
    worker: Worker,
    task: AnyTask,
    reference: Executable,
    code: Executable,
    cutoff: float,
    limit: float,
    deadline: float,
) -> float:
    if isinstance(task, Task):
        arguments = task, reference, code, cutoff
        return float(worker.call(runner.sample, *arguments, limit=limit, deadline=deadline))
    call = programs.sample, task.without_inputs, code, cutoff
    while (seconds := worker.call(*call, limit=limit, deadline=deadline)) is None:
        worker.call(programs.prepare, task, limit=_REFERENCE_SECONDS, deadline=deadline)
    return float(seconds)


class LocalBench:
    def __init__(self, hardware: Target, threads: int) -> None:
        self.hardware, self.threads = hardware, threads
        self._workers = [Worker() for _ in range(min(cores.usable_cores(), _MAX_WORKERS))]
        self.builders = len(self._workers)
        self.batch = max(8, 2 * self.builders)
        self._built: dict[tuple[AnyTask, AnyPlan], Executable | Failure] = {}
        self._recent: dict[AnyTask, list[float]] = {}
        self._threads = ThreadPoolExecutor(len(self._workers))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.close()

    def _build(
        self, task: AnyTask, plans: Sequence[AnyPlan], deadline: float
    ) -> list[Executable | Failure]:
        unbuilt: queue.SimpleQueue[AnyPlan] = queue.SimpleQueue()
        for plan in dict.fromkeys(plans):
            if (task, plan) not in self._built:
                unbuilt.put(plan)

        def work(worker: Worker) -> None:
            with contextlib.suppress(queue.Empty):
                while plan := unbuilt.get_nowait():
                    try:
                        made = _build(worker, task, plan, deadline)
                    except Failure as failure:
                        made = Failure(f"did not compile: {failure}")
                    self._built[task, plan] = made
            # A worker that is still starting would disturb the timing.
            worker.wait_until_ready(deadline)

        with timing_lock(is_timing=False, deadline=deadline):
            running = [self._threads.submit(work, worker) for worker in self._workers]
            for error in [each.exception() for each in running]:
                if error is not None:
                    raise error
        found = {(task, plan): self._built.pop((task, plan)) for plan in dict.fromkeys(plans)}
        self._built = dict([*self._built.items()][-_MAX_BUILT:]) | found
        return [found[task, plan] for plan in plans]

    def measure(
        self,
        task: AnyTask,
        plans: Sequence[AnyPlan],
        rounds: int,
        best: float | None,
        seconds: float,
    ) -> Measurement:
        deadline = time.monotonic() + seconds
        reference, *built = self._build(task, [task.default, *plans], deadline)
        if isinstance(reference, Failure):
            raise reference
        measurement = self._time(task, reference, built, rounds, best, deadline)
        recent = self._recent.get(task, [])
        # If the default plan was slowed down, every candidate would look faster than it is.
        if recent and measurement.seconds > _DISTURBED * statistics.median(recent):
            pairs = zip(built, measurement.timings, strict=True)
            built = [Failure(timing.failure) if timing.failure else x for x, timing in pairs]
            with contextlib.suppress(OutOfTime):
                measurement = self._time(task, reference, built, rounds, best, deadline)
        self._recent[task] = [*recent, measurement.seconds][-_RECENT_MEASUREMENTS:]
        return measurement

    def _time(
        self,
        task: AnyTask,
        reference: Executable,
        built: Sequence[Executable | Failure],
        rounds: int,
        best: float | None,
        deadline: float,
    ) -> Measurement:
        timings = [Timing(failure=str(x) if isinstance(x, Failure) else None) for x in built]
        running = {k: each for k, each in enumerate(built) if isinstance(each, Executable)}
        default_times, times = list[float](), {k: list[float]() for k in running}

        def sample(code: Executable, cutoff: float, limit: float) -> float:
            return _sample(self._workers[0], task, reference, code, cutoff, limit, deadline)

        with timing_lock(is_timing=True, deadline=deadline):
            default_times.append(sample(reference, math.inf, _REFERENCE_SECONDS))
            for number in range(rounds):
                cutoff = math.inf if best is None else _CUTOFFS[0] * best * default_times[-1]
                limit, found = _HANG_SECONDS + _HANG_RUNS * default_times[-1], {}
                # A driver compiles on the first run, and simulating takes longer than its result.
                limit += _BUILD_SECONDS if task.hardware.has_device else 0
                for k in list(running)[:: -1 if number % 2 else 1]:
                    try:
                        found[k] = sample(running[k], cutoff, limit)
                    except Failure as failure:
                        timings[k] = Timing(failure=str(failure))
                        del running[k]
                        sample(reference, math.inf, _REFERENCE_SECONDS)  # Warm up the new worker.
                default_times.append(sample(reference, math.inf, _REFERENCE_SECONDS))
                for k, own in found.items():
                    times[k].append(own)
                    ratios = *timings[k].ratios, own / min(default_times[-2:])
                    timings[k] = Timing(ratios, _typical(times[k]) / _typical(default_times))
                if best is not None and running:
                    lead = min(best, *(timings[k].ratio for k in running))
                    most = lead * _CUTOFFS[min(number, len(_CUTOFFS) - 1)]
                    running = {k: x for k, x in running.items() if min(timings[k].ratios) <= most}
                if built and not running:
                    break
        return Measurement(statistics.median(default_times), timings)
