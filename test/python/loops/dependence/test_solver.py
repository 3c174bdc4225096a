"""The solver against enumeration: it may say that there is no solution only if there is none."""

import itertools
import math
import random

from loopgrad.loops.dependence.polynomials import Constraint, Polynomial, variable, within
from loopgrad.loops.dependence.solver import is_possible

VARIABLES, SPAN = range(4), range(-2, 4)


def random_constraint(rng):
    degrees = [0, 1, 1, rng.choice([1, 1, 2, 3])]
    keys = (tuple(sorted(rng.choices(VARIABLES, k=degree))) for degree in degrees)
    form = Polynomial((key, rng.choice([-3, -2, -1, -1, 1, 1, 2, 4])) for key in keys)
    return Constraint(form, rng.random() < 0.35)


def holds(constraint, point):
    value = sum(n * math.prod(point[x] for x in key) for key, n in constraint.form.terms.items())
    return value == 0 if constraint.is_equality else value >= 0


def test_against_enumeration(sample_size):
    rng, refuted, count = random.Random(0), 0, sample_size(150, 20_000)
    for _ in range(count):
        facts = [
            tuple((random_constraint(rng),) for _ in range(rng.choice([1, 1, 2])))
            for _ in range(rng.randint(2, 6))
        ]
        lows = [rng.choice([SPAN.start, 0, 1]) for _ in VARIABLES]
        box = [within(variable(x), low, SPAN.stop) for x, low in enumerate(lows)]
        if not is_possible([*facts, *box]):
            refuted += 1
            for point in itertools.product(*(range(low, SPAN.stop) for low in lows)):
                assert not all(any(holds(x, point) for (x,) in fact) for fact in facts), facts
    assert refuted > count / 5
