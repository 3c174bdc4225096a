"""Learning a new target online, from a base model that is trusted as far as it proves right."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from loopgrad.costmodel.model import Features, Group, Model, Prediction, Samples

_PRIOR_TRIALS = 4  # After this many trials, the evidence weighs as much as the initial trust.
_LEAST_TRIALS = 4


def trust_in(base: Model, samples: Samples) -> float:
    """It starts at 1, and trials move it towards the correlation of predictions and speeds."""
    predicted, measured = (
        np.concatenate([part - part.mean() for part in samples.split(values)])
        for values in (base.predict(samples.features).mean, samples.speeds)
    )
    scale = float(np.linalg.norm(predicted) * np.linalg.norm(measured))
    evidence = len(measured) - len(samples.sizes)
    agreement = max(0.0, float(predicted @ measured) / scale) if scale else 1.0
    return (_PRIOR_TRIALS + evidence * agreement) / (_PRIOR_TRIALS + evidence)


class Learner:
    """The model that one tuning run keeps up to date. It adapts `base`, if there is one."""

    def __init__(self, kind: type[Model], base: Model | None, seed: int) -> None:
        self._kind, self._base, self._rng = kind, base, np.random.default_rng([seed, 1])
        self.model, self.trust = base, float(base is not None)

    def learn(self, groups: Sequence[Group]) -> None:
        """Learn from all the target's trials so far."""
        useful = [each for each in groups if len(each.seconds) > 1 and np.ptp(each.speeds())]
        if sum(len(each.seconds) for each in useful) < _LEAST_TRIALS:
            return
        samples, seed = Samples(useful), int(self._rng.integers(1 << 31))
        if self._base is None:
            self.model = self._kind.train(samples, seed, quickly=True)
        else:
            self.trust = trust_in(self._base, samples)
            self.model = self._base.adapt(samples, self.trust, seed)

    def predict(self, features: Features) -> Prediction:
        assert self.model is not None, "it has learned nothing yet"
        return self.model.predict(features)
