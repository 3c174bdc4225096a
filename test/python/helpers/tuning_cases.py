"""Kernels to tune, and a bench whose times are scripted."""

import numpy as np

from loopgrad.driver.options import CompileOptions
from loopgrad.targets import registry
from loopgrad.targets.interface import Rates
from loopgrad.tuning.bench import Measurement, Timing
from loopgrad.tuning.choices.programs import ProgramTask
from loopgrad.tuning.extraction import Program

RATES = Rates(1e11, 1e11, 2e10)


def stencil(u):
    return u[1:-1, 1:-1] + u[:-2, 1:-1] - u[1:-1, 2:]


def product(a, b):
    return a @ b


def arrays(*shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return tuple(rng.standard_normal(shape).astype(dtype) for shape in shapes)


FACTORS = arrays((61, 83), (83, 97))


def uses(function, *args, target="cpu", threads=2):
    hardware = registry.resolve(target)
    return Program(function, args, CompileOptions.named("cpu")).extract_tasks(hardware, threads)


def task(function=product, *args, **machine):
    return uses(function, *(args or FACTORS), **machine)[0].task


class ScriptedBench:
    """`ratio(task, plan, is_rematch)` gives a plan's time over the default's."""

    batch, builders = 8, 2

    def __init__(self, ratio, settings=lambda text: 1.0):
        """`settings` gives a whole program's time with some choices."""
        self.ratio, self.settings, self.asked = ratio, settings, []

    def __call__(self, hardware, threads):
        self.hardware, self.threads = hardware, threads
        return self

    def measure(self, task, plans, rounds, best, seconds):
        if isinstance(task, ProgramTask):
            ratios = [self.settings(x.text) / self.settings(task.default.text) for x in plans]
            return Measurement(1e-3, [Timing((ratio,) * rounds, ratio) for ratio in ratios])
        self.asked += [(task.key, plan) for plan in plans if best is not None]
        ratios = [
            1 if plan == task.default else self.ratio(task, plan, best is None) for plan in plans
        ]
        return Measurement(1e-3, [Timing((ratio,) * rounds, ratio) for ratio in ratios])

    def close(self):
        pass
