"""Tuning a program: here, or on each kind of machine in a cluster."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from loopgrad.driver import compiler
from loopgrad.driver.options import CompileOptions
from loopgrad.store import queries
from loopgrad.targets import registry
from loopgrad.tuning.bench import Bench, LocalBench
from loopgrad.tuning.extraction import Program
from loopgrad.tuning.results import Tuning
from loopgrad.tuning.session import Session, Settings

_LOG_EVERY_SECONDS = 2


class _Progress:
    """Shows progress: one line that is redrawn on a terminal, or else a line now and then."""

    def __init__(self, settings: Settings, is_shown: bool) -> None:
        self._settings, self._is_shown = settings, is_shown
        self._is_terminal = is_shown and sys.stderr.isatty()
        self._last = -math.inf

    def __call__(self, session: Session) -> None:
        (seconds, trials, speedup), settings = session.curve[-1], self._settings
        if not self._is_shown or (
            not self._is_terminal and seconds < self._last + _LOG_EVERY_SECONDS
        ):
            return
        self._last = seconds
        limits = [f" of {n:g}" if n < math.inf else "" for n in (settings.seconds, settings.trials)]
        line = (
            f"{session.machine.label}: {seconds:.0f}{limits[0]} s, {trials}{limits[1]} trials, "
            f"{session.failed} failed, about {speedup:.2f} times as fast"
        )
        sys.stderr.write(f"\r{line}\x1b[K" if self._is_terminal else f"{line}\n")
        sys.stderr.flush()

    def close(self) -> None:
        if self._is_terminal and self._last > -math.inf:
            print(file=sys.stderr)


def _run_together(sessions: list[Session], progress: _Progress) -> list[Tuning]:
    with ThreadPoolExecutor(len(sessions)) as threads:
        try:
            return list(threads.map(lambda session: session.run(progress), sessions))
        finally:
            for session in sessions:
                session.stopped.set()


def tune(
    program: Any,
    args: tuple[Any, ...],
    target: str,
    settings: Settings,
    ray: str | None,
    is_shown: bool,
) -> Tuning:
    queries.merge({})  # If the store cannot be written, say so before any work.
    with contextlib.ExitStack() as stack:
        benches: list[Bench]
        if ray is None:
            here = compiler.runnable(target)
            benches = [
                stack.enter_context(contextlib.closing(LocalBench(here.hardware, here.threads)))
            ]
        else:
            from loopgrad.tuning import cluster

            here = CompileOptions.named(target)
            if not here.hardware.runs_here():
                # Another processor's kernels can be counted on this one, but a device's cannot.
                here = compiler.runnable(target if here.hardware.has_device else registry.HOST)
            benches = stack.enter_context(cluster.connect(ray, target))
        call = Program(program, args, here)
        sessions = [Session(call, bench, settings) for bench in benches]
        progress = stack.enter_context(contextlib.closing(_Progress(settings, is_shown)))
        first, *others = (
            _run_together(sessions, progress) if sessions[1:] else [sessions[0].run(progress)]
        )
    return dataclasses.replace(first, seconds=time.monotonic() - settings.start, others=others)
