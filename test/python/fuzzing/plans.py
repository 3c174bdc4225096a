"""Random plans. Any plan that is legal must give the right numbers, however slow it is."""

import contextlib
import math
import random
from unittest import mock

import numpy as np

from loopgrad.schedule.plan import Plan
from loopgrad.targets import registry
from loopgrad.targets.cpu.plans import meaning
from loopgrad.targets.device.space import DeviceSpace

_MAX_COPIES, _DRAWS = 8, 10


def _for_cpu(shape, rng):
    every, inputs = range(len(shape.extents)), sum(not x.is_output for x in shape.operands)
    order = [d for part in (shape.kept, shape.reduced) for d in rng.sample(part, len(part))]
    tiles = tuple(rng.choice([0, 0, 0, 1, 2, 3, 8, 20]) for _ in every)
    return Plan(
        tuple(order),
        tiles,
        tuple(rng.choice([1, 1, 1, 2, 3]) for _ in every),
        rng.choice(every),
        rng.choice([1, 2, 4, 8, 16]),
        tuple(d for d in every if tiles[d] and rng.random() < 0.3),
        tuple(k for k in range(inputs) if rng.random() < 0.15),
    )


def _for_device(shape, hardware, rng):
    space = DeviceSpace(shape, hardware)
    points = space.sample(np.random.default_rng(rng.getrandbits(32)), 1)
    return next(iter(space.plans(space.decode(points))), None)


def _method(function, first):
    return lambda *others: function(first, *others)


@contextlib.contextmanager
def drawn(seed):
    """Unless the seed is 0, half of the kernels that are compiled meanwhile get a random plan."""
    rng = random.Random(seed)

    def plan_for(default_plan, hardware, shape, threads):
        default = default_plan(hardware, shape, threads)
        if not (seed and shape.extents) or 0 in shape.extents or rng.random() < 0.5:
            return default
        if hardware.has_device:
            return _for_device(shape, hardware, rng) or default
        for plan in (_for_cpu(shape, rng) for _ in range(_DRAWS)):
            if math.prod(plan.unroll) <= _MAX_COPIES and not meaning.problem(plan, shape):
                return plan
        return default

    with contextlib.ExitStack() as stack:
        for family in registry.families():
            own = family.default_plan
            stack.enter_context(mock.patch.object(family, "default_plan", _method(plan_for, own)))
        yield
