"""The model that makes untuned choices: the analytic estimate, with a learned factor on each term.

A term's factor is the product of one that all candidates share, one for the kind of choice, and one
for the transformed candidates of that kind. Factors that were never learned are 1.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from loopgrad.choices import estimate
from loopgrad.choices.candidates import Candidate
from loopgrad.choices.chip import Chip
from loopgrad.choices.estimate import Terms
from loopgrad.choices.weights import WEIGHTS

Weights = Mapping[str, Sequence[float]]
"""The logarithms of the factors on the `Terms`, by the names that `layers` gives."""

SHARED = "shared"
_LEAST_GAIN = 1.1  # A place is transformed only for a larger predicted speed-up than this.
_LEANER = 8
_LEAST_GAINS_IF_LEANER = {8: 0.9, 1: 1.0}
"""Those of a candidate that holds `_LEANER` times less, by the last caches that the first fills."""


def shipped(chip: Chip) -> Weights:
    """It has learned only from CPUs."""
    return {} if chip.is_device else WEIGHTS


def layers(kind: str, candidate: Candidate) -> list[str]:
    return [SHARED, kind, f"{kind}, transformed"] if candidate.knobs else [SHARED, kind]


def predict(kind: str, candidate: Candidate, chip: Chip, weights: Weights) -> Terms:
    found = [weights[name] for name in layers(kind, candidate) if name in weights]
    factors = [math.exp(sum(each[k] for each in found)) for k in range(len(Terms._fields))]
    return estimate.terms(candidate, chip, factors)


def favourite(candidates: Sequence[Candidate], seconds: Sequence[float], chip: Chip) -> int:
    """The number of the candidate to take, if they have these predicted times."""
    held = candidates[0].held
    relaxed = [x for caches, x in _LEAST_GAINS_IF_LEANER.items() if held > caches * chip.last_bytes]

    def least_gain(candidate: Candidate) -> float:
        return min([_LEAST_GAIN, *relaxed]) if _LEANER * candidate.held <= held else _LEAST_GAIN

    good = (k for k, x in enumerate(candidates) if k and seconds[k] * least_gain(x) < seconds[0])
    return min(good, key=seconds.__getitem__, default=0)
