"""Building and timing on the nodes of a Ray cluster. Nodes of one kind share the work."""

from __future__ import annotations

import contextlib
import logging
import socket
import statistics
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from loopgrad.errors import Error
from loopgrad.store.database import COMPILER
from loopgrad.support import cores
from loopgrad.targets import registry
from loopgrad.targets.interface import Machine, Target
from loopgrad.tuning.bench import AnyPlan, AnyTask, Bench, LocalBench, Measurement, Timing
from loopgrad.tuning.workers import Failure, OutOfTime

try:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ImportError:
    raise Error('tuning on a cluster needs Ray: install loopgrad with its extra "ray"') from None

_CONNECT_SECONDS, _START_SECONDS, _GRACE_SECONDS = 10, 60, 1
_RESTARTS = 3
_LOST = ray.exceptions.RayActorError, ray.exceptions.ActorUnschedulableError


class Node:
    """An actor that holds all of a node's CPUs, so that Ray starts nothing there while it times."""

    def __init__(self, hardware: Target | None, cpus: int) -> None:
        hardware = hardware or registry.host()
        threads = min(cpus, cores.thread_count())
        self._bench = LocalBench(hardware, threads) if hardware.runs_here() else None

    def describe(self) -> tuple[str, tuple[Target, int, int, int] | None]:
        bench = self._bench
        if bench is None:
            return COMPILER, None
        return COMPILER, (bench.hardware, bench.threads, bench.batch, bench.builders)

    def measure(self, *arguments: Any) -> Measurement | Exception:
        assert self._bench is not None
        try:
            return self._bench.measure(*arguments)
        except (Failure, OutOfTime, Error) as error:
            return error


class ClusterBench:
    def __init__(self, hardware: Target, threads: int, batch: int, builders: int) -> None:
        self.hardware, self.threads, self._share = hardware, threads, (batch, builders)
        self.batch = self.builders = 0
        self._losses: dict[Any, int] = {}
        """For each actor, how many of its last calls were lost."""
        self._restarts: dict[Any, tuple[Any, float]] = {}
        """For a lost actor, a call that ends once it is back, and when to stop waiting for that."""

    def add(self, actor: Any) -> None:
        self._losses[actor] = 0
        self.batch += self._share[0]
        self.builders += self._share[1]

    def _lose(self, actor: Any) -> None:
        """Note a lost actor. Ray restarts it unless its node is gone; until then its calls fail."""
        self._losses[actor] += 1
        if self._losses[actor] > _RESTARTS:
            del self._losses[actor]
        else:
            back = actor.describe.options(max_task_retries=-1).remote()
            self._restarts[actor] = back, time.monotonic() + _START_SECONDS

    def _note_restarts(self) -> None:
        for actor, (back, limit) in list(self._restarts.items()):
            try:
                ray.get(back, timeout=0)
            except ray.exceptions.GetTimeoutError:
                if time.monotonic() < limit:
                    continue
                del self._losses[actor]
            except ray.exceptions.RayError:
                del self._losses[actor]
            del self._restarts[actor]

    def _ready(self, deadline: float) -> list[Any]:
        """The actors that can take work, the most reliable first. Waits until there is one."""
        while True:
            self._note_restarts()
            if ready := [actor for actor in self._losses if actor not in self._restarts]:
                return sorted(ready, key=self._losses.__getitem__)
            if not self._restarts:
                label = self.hardware.machine(self.threads).label
                raise Error(
                    f"every node of the kind '{label}' is lost; the trials so far are stored"
                )
            if time.monotonic() > deadline:
                raise OutOfTime
            ray.wait([back for back, _ in self._restarts.values()], timeout=_GRACE_SECONDS)

    def _measure_on(
        self, shares: dict[Any, list[int]], call: Any, deadline: float
    ) -> dict[Any, Measurement]:
        """Give each actor its share of the plans. An actor that is lost has no result."""
        found = {}
        for actor, future in [(actor, call(actor, share)) for actor, share in shares.items()]:
            left = max(0, deadline - time.monotonic()) + _GRACE_SECONDS
            try:
                found[actor] = ray.get(future, timeout=min(left, 1e6))
                self._losses[actor] = 0
            except ray.exceptions.GetTimeoutError:
                raise OutOfTime from None
            except _LOST:
                self._lose(actor)
        for each in found.values():
            if isinstance(each, Exception):
                raise each
        return found

    def measure(
        self,
        task: AnyTask,
        plans: Sequence[AnyPlan],
        rounds: int,
        best: float | None,
        seconds: float,
    ) -> Measurement:
        deadline, timings, default_times = (
            time.monotonic() + seconds,
            dict[int, Timing](),
            list[float](),
        )

        def call(actor: Any, share: list[int]) -> Any:
            left = deadline - time.monotonic()
            return actor.measure.remote(task, [plans[k] for k in share], rounds, best, left)

        # A lost actor's plans are given to the others.
        while (missing := [k for k in range(len(plans)) if k not in timings]) or not default_times:
            alive = self._ready(deadline)
            # Plans that are compared round by round must be on one node.
            count = 1 if best is None else max(1, min(len(alive), len(missing)))
            shares = {actor: missing[k::count] for k, actor in enumerate(alive[:count])}
            for actor, measurement in self._measure_on(shares, call, deadline).items():
                timings.update(zip(shares[actor], measurement.timings, strict=True))
                default_times.append(measurement.seconds)
        return Measurement(
            statistics.median(default_times), [timings[k] for k in range(len(plans))]
        )


def _start(hardware: Target | None, node: dict[str, Any]) -> Any:
    cpus = int(node["Resources"]["CPU"])
    place = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    actor: Any = ray.remote(Node)
    return actor.options(num_cpus=cpus, scheduling_strategy=place, max_restarts=-1).remote(
        hardware, cpus
    )


def _benches(target: str, stack: contextlib.ExitStack) -> list[Bench]:
    hardware = None if target == registry.HOST else registry.resolve(target)
    nodes = [x for x in ray.nodes() if x["Alive"] and x["Resources"].get("CPU", 0) >= 1]
    actors = [_start(hardware, node) for node in nodes]
    for actor in actors:
        stack.callback(ray.kill, actor)
    futures, deadline = (
        [actor.describe.remote() for actor in actors],
        time.monotonic() + _START_SECONDS,
    )
    groups: dict[Machine, ClusterBench] = {}
    problems = []
    for node, actor, future in zip(nodes, actors, futures, strict=True):
        try:
            compiler, facts = ray.get(future, timeout=max(0.1, deadline - time.monotonic()))
            if compiler == COMPILER and facts is not None:
                groups.setdefault(facts[0].machine(facts[1]), ClusterBench(*facts)).add(actor)
                continue
            problem = f'it cannot run "{target}"' if facts is None else f"it has {compiler}"
        except ray.exceptions.GetTimeoutError:
            problem = "its CPUs are in use"
        except ray.exceptions.RayError as error:
            problem = str(error).strip().splitlines()[-1]
        ray.kill(actor)
        problems.append(f"the node {node['NodeManagerAddress']} is left out: {problem}")
    if not groups:
        raise Error("; ".join(["no node of the cluster can tune", *problems]))
    for problem in problems:
        warnings.warn(problem, stacklevel=1)
    own = (hardware or registry.host()).machine(cores.thread_count())
    return [
        groups[machine] for machine in sorted(groups, key=lambda each: (each != own, str(each)))
    ]


def _check_reachable(address: str) -> None:
    """Fail fast if nothing listens at the address, where Ray would retry for minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if host and port.isdecimal():
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()


@contextlib.contextmanager
def connect(address: str, target: str) -> Iterator[list[Bench]]:
    """A bench for each kind of node. This machine's kind is first, if it is among them."""
    with contextlib.ExitStack() as stack:
        if not ray.is_initialized():
            try:
                _check_reachable(address)
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            except (OSError, OverflowError, ValueError, RuntimeError, ImportError) as error:
                raise Error(f"cannot reach Ray at {address}: {error}") from None
            stack.callback(ray.shutdown)
        yield _benches(target, stack)
