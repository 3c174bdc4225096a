"""Boosted trees with a ranking loss. They transfer by boosting what a base model gets wrong."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import xgboost

from loopgrad.costmodel.model import Arrays, Features, Matrix, Model, Prediction, Samples

# It uses one thread, since idle workers would still spin while the next candidate is timed.
_SETTINGS: dict[str, Any] = {
    "objective": "rank:pairwise",
    "lambdarank_pair_method": "mean",
    "lambdarank_num_pair_per_sample": 4,
    "lambdarank_normalization": False,
    "lambdarank_score_normalization": False,
    "base_score": 0.0,
    "nthread": 1,
    "verbosity": 0,
}
_MANY_TRIALS = 1000
_LARGE_FIT = 300, {"eta": 0.08, "max_depth": 6, "min_child_weight": 4, "colsample_bynode": 0.4}
_SMALL_FIT = (
    24,
    {"eta": 0.4, "max_depth": 4, "min_child_weight": 0, "colsample_bynode": 0.4, "max_bin": 32},
)


class _Stage(NamedTuple):
    booster: xgboost.Booster
    weight: float


class Trees(Model):
    kind = "trees"

    def __init__(self, names: tuple[str, ...], stages: Sequence[_Stage]) -> None:
        self.names, self._stages = names, stages

    def _scores(self, values: Matrix) -> Matrix:
        total = np.zeros(len(values), np.float32)
        for booster, weight in self._stages:
            total += weight * booster.inplace_predict(values, predict_type="margin")
        return total

    @classmethod
    def train(cls, samples: Samples, seed: int, *, quickly: bool = False) -> Self:
        fit = _SMALL_FIT if quickly or len(samples.speeds) <= _MANY_TRIALS else _LARGE_FIT
        return cls(samples.features.names, [])._boost(samples, 0, seed, *fit)

    def adapt(self, samples: Samples, trust: float, seed: int) -> Self:
        return self._boost(samples, trust, seed, *_SMALL_FIT)

    def _boost(
        self, samples: Samples, trust: float, seed: int, rounds: int, settings: dict[str, Any]
    ) -> Self:
        values = samples.features.select(self.names)
        margin = trust * self._scores(values)
        data = xgboost.DMatrix(
            values, samples.speeds, base_margin=margin, qid=samples.group, nthread=1
        )
        residual = xgboost.train(_SETTINGS | settings | {"seed": seed}, data, rounds)
        base = [_Stage(booster, trust * weight) for booster, weight in self._stages]
        return type(self)(self.names, [*base, _Stage(residual, 1.0)])

    def predict(self, features: Features) -> Prediction:
        scores = self._scores(features.select(self.names))
        return Prediction(scores, np.zeros_like(scores))

    def to_arrays(self) -> Arrays:
        saved = (np.frombuffer(stage.booster.save_raw("json"), np.uint8) for stage in self._stages)
        weights = np.array([stage.weight for stage in self._stages])
        return {"weights": weights, **{f"trees{k}": data for k, data in enumerate(saved)}}

    @classmethod
    def from_arrays(cls, names: tuple[str, ...], arrays: Arrays) -> Self:
        stages = []
        for k, weight in enumerate(arrays["weights"]):
            booster = xgboost.Booster({"nthread": 1, "verbosity": 0})
            if arrays[f"trees{k}"][:1].tobytes() != b"{":
                raise ValueError("its trees are not in XGBoost's JSON")
            booster.load_model(bytearray(arrays[f"trees{k}"]))
            stages.append(_Stage(booster, float(weight)))
        return cls(names, stages)
