"""Python's `random`, with its own stream. Its generator is the same Mersenne Twister as NumPy's.

The public functions take a `Stream` in place of a `random.Random`. They are traced, never run.
"""

from __future__ import annotations

import bisect
import math
import random as original
from typing import Any

import numpy as np

from loopgrad.dtypes import F64, I64
from loopgrad.frontend.library.random import seeding
from loopgrad.frontend.library.random.streams import Stream
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.storage import Storage
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Array, Traced, asarray, python_scalar, wrap
from loopgrad.ir.types import scalar_type
from loopgrad.runtime.foreign.random import LEGACY
from loopgrad.staging import native

METHODS = """seed random uniform getrandbits randrange randint choice choices sample shuffle gauss
    normalvariate lognormvariate expovariate""".split()

_HAS_SPARE, _SPARE = 2, 3  # The places in a state of the second normal deviate of a pair.
_RATIO_BOUND = 4 * math.exp(-0.5) / math.sqrt(2.0)


def _seeded(a: Any) -> Any:
    """Python seeds with the 32-bit words of an integer, as `RandomState` does with a list."""
    if isinstance(a, Traced) and a.dtype.kind == "i" and not a.ndim:
        high, low = divmod(np.abs(a).astype(np.uint64), 2**32)
        a = asarray([low, high])[: 1 + (high > 0)]
    elif isinstance(a, int):
        a = [abs(a) >> k & 0xFFFFFFFF for k in range(0, max(abs(a).bit_length(), 1), 32)]
    elif a is not None:
        raise TypeError("in compiled code, the seed of Python's `random` must be an integer")
    return seeding.state_for("MT19937", seeding.entropy_from(a), LEGACY)


def make(x: Any = None) -> Stream:
    """The class `random.Random`."""
    return Stream(original.Random, "MT19937", Storage(_seeded(x), I64))


@native
def _reseed(self: Stream, a: Any) -> None:
    self.open_storage().write(_seeded(a))


@native
def _as_numpys(self: Stream) -> Any:
    return Stream(np.random.RandomState, "MT19937", self.open_storage())


@native
def _spare(self: Stream) -> tuple[Any, Any]:
    state: Any = Array(self.open_storage())
    number = current().b.value("arith.bitcast", [to_ir(state[_SPARE])], scalar_type(F64))
    return state[_HAS_SPARE] != 0, python_scalar(number)


@native
def _keep(self: Stream, has_spare: Any, number: Any) -> None:
    state: Any = Array(self.open_storage())
    bits = current().b.value("arith.bitcast", [to_ir(number, F64)], scalar_type(I64))
    state[_HAS_SPARE], state[_SPARE] = has_spare, wrap(bits, I64)


def seed(self: Stream, a: Any = None) -> None:
    _reseed(self, a)


def random(self: Stream) -> Any:
    return _as_numpys(self).random_sample()


def uniform(self: Stream, a: Any, b: Any) -> Any:
    return a + (b - a) * random(self)


def getrandbits(self: Stream, k: int, /) -> int:
    if k < 0:
        raise ValueError("number of bits must be non-negative")
    if k > 63:
        raise OverflowError("a Python integer does not fit in 64 bits")
    found = done = 0
    while done < k:
        word = _as_numpys(self).randint(2**32) >> max(32 - (k - done), 0)
        found, done = found | word << done, done + 32
    return found


def _below(self: Stream, count: int) -> int:
    bits, rest = 0, count
    while rest > 0:
        bits, rest = bits + 1, rest >> 1
    while True:
        if (found := getrandbits(self, bits)) < count:
            return found


def randrange(self: Stream, start: int, stop: int | None = None, step: int = 1) -> int:
    first, end = (0, start) if stop is None else (start, stop)
    if step == 0:
        raise ValueError("zero step for randrange()")
    count = len(range(first, end, step))
    if count <= 0:
        raise ValueError("empty range for randrange()")
    return first + step * _below(self, count)


def randint(self: Stream, a: int, b: int) -> int:
    return randrange(self, a, b + 1)


def choice(self: Stream, seq: Any) -> Any:
    if len(seq) == 0:
        raise IndexError("Cannot choose from an empty sequence")
    return seq[_below(self, len(seq))]


def choices(self: Stream, population: Any, weights: Any = None, *, k: int = 1) -> list[Any]:
    count = len(population)
    if weights is None:
        return [population[math.floor(random(self) * count)] for _ in range(k)]
    totals = np.cumsum(np.array(weights, float))
    if len(totals) != count or not 0 < totals[-1] < math.inf:
        raise ValueError("there must be one weight for each item, with a positive and finite sum")
    places = [bisect.bisect(totals, random(self) * totals[-1], 0, count - 1) for _ in range(k)]
    return [population[place] for place in places]


def sample(self: Stream, population: Any, k: int) -> list[Any]:
    """Python swaps the chosen items out of a small population, and else draws again on a repeat."""
    count = len(population)
    if not 0 <= k <= count:
        raise ValueError("Sample larger than population or is negative")
    table = 4
    while table < 3 * k:
        table *= 4
    chosen = np.zeros(k, np.int64)
    if count <= 21 + (table if k > 5 else 0):
        pool = np.arange(count)
        for i in range(k):
            j = _below(self, count - i)
            chosen[i], pool[j] = pool[j], pool[count - i - 1]
    else:
        for i in range(k):
            chosen[i] = _below(self, count)
            while (chosen[:i] == chosen[i]).any():
                chosen[i] = _below(self, count)
    return [population[int(chosen[i])] for i in range(k)]


def shuffle(self: Stream, x: Any) -> None:
    for i in range(len(x) - 1, 0, -1):
        j = _below(self, i + 1)
        x[i], x[j] = x[j], x[i]


def gauss(self: Stream, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    """The method of Box and Muller, which gives two deviates at a time."""
    has_spare, z = _spare(self)
    spare = 0.0
    if not has_spare:
        angle = random(self) * math.tau
        radius = math.sqrt(-2.0 * math.log(1.0 - random(self)))
        z, spare = math.cos(angle) * radius, math.sin(angle) * radius
    _keep(self, not has_spare, spare)
    return mu + z * sigma


def normalvariate(self: Stream, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    """Kinderman and Monahan's ratio of uniforms."""
    while True:
        above, below = random(self) - 0.5, 1.0 - random(self)
        z = _RATIO_BOUND * above / below
        if z * z / 4 <= -math.log(below):
            return mu + z * sigma


def lognormvariate(self: Stream, mu: Any, sigma: Any) -> Any:
    return math.exp(normalvariate(self, mu, sigma))


def expovariate(self: Stream, lambd: Any = 1.0) -> Any:
    return -math.log(1.0 - random(self)) / lambd
