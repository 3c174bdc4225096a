"""Training and evaluating cost models on stored trials, and finding the one to start from."""

from __future__ import annotations

import statistics
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from loopgrad.costmodel import files
from loopgrad.costmodel.model import Group, Model, Samples
from loopgrad.errors import Error
from loopgrad.store import queries
from loopgrad.store.queries import KernelTrials
from loopgrad.support.files import cache_root
from loopgrad.targets import registry
from loopgrad.targets.interface import Machine

_BORROWED_TRIALS = 4000
LEAST_TRIALS = 8
"""A kernel with fewer successful trials is left out of training and evaluation."""


class Quality(NamedTuple):
    top1: float
    top5: float
    """The best time over that of the model's first choice, and over the best of its first five."""
    pairs: float
    """The share of pairs that it puts in the right order."""


def installed(kind: str) -> Path:
    return cache_root() / "models" / f"{kind}.npz"


def read_model(path: Path) -> Model:
    model = files.read(path)
    if unknown := set(model.names) - set(registry.family(registry.HOST).model_file_features()):
        raise Error(
            f"the cost model {path} reads '{min(unknown)}', which this release does not compute"
        )
    return model


def base_model(kind: str) -> tuple[Model, Path]:
    """The user's own model of this kind, or else the one that ships."""
    files.kind_named(kind)
    if (own := installed(kind)).is_file():
        try:
            return read_model(own), own
        except Error as error:
            warnings.warn(f"{error}; using the shipped one", stacklevel=1)
    return read_model(files.shipped(kind)), files.shipped(kind)


def _has_model_files(machine: Machine) -> bool:
    return bool(registry.family(machine.family).model_file_features())


def start_for(machine: Machine, kind: str) -> Model | None:
    """The model to tune from. An accelerator's learns from trials on others of its family."""
    if _has_model_files(machine):
        return base_model(kind)[0]
    rows, family = queries.dump(), f"{machine.family}/"
    others = [
        row for row in rows["trials"] if str(row[0]).startswith(family) and row[0] != str(machine)
    ]
    found = _informative(queries.trials_in({**rows, "trials": others[-_BORROWED_TRIALS:]}))
    return (
        files.kind_named(kind).train(Samples([*map(group_of, found)]), 0, quickly=True)
        if found
        else None
    )


def group_of(kernel: KernelTrials) -> Group:
    plans = [each.plan for each in kernel.trials]
    features = kernel.machine.features(plans, kernel.shape, kernel.rates)
    return Group(features, np.array([each.seconds for each in kernel.trials]))


def _informative(kernels: Sequence[KernelTrials]) -> list[KernelTrials]:
    return [x for x in kernels if sum(not each.failure for each in x.trials) >= LEAST_TRIALS]


def usable(kernels: Sequence[KernelTrials]) -> list[KernelTrials]:
    """The kernels that a model file can learn from. Raises Error if there is none."""
    found = _informative([each for each in kernels if _has_model_files(each.machine)])
    if not found:
        raise Error(
            f"there is no kernel with {LEAST_TRIALS} trials or more; run `loopgrad tune` first"
        )
    return found


def train(
    kernels: Sequence[KernelTrials], kind: str, seed: int, base: Model | None = None
) -> Model:
    """Train one model for all the kernels' machines: from scratch, or by adapting `base`."""
    samples = Samples([group_of(kernel) for kernel in usable(kernels)])
    return (
        files.kind_named(kind).train(samples, seed)
        if base is None
        else base.adapt(samples, 1, seed)
    )


def evaluate(model: Model, kernel: KernelTrials) -> Quality:
    group = group_of(kernel)
    scores = model.predict(group.features).mean
    seconds = group.seconds[np.argsort(-scores, kind="stable")]
    right = sum(int((seconds[k + 1 :] > own).sum()) for k, own in enumerate(seconds))
    wrong = sum(int((seconds[k + 1 :] < own).sum()) for k, own in enumerate(seconds))
    best = float(seconds.min())
    return Quality(best / seconds[0], best / seconds[:5].min(), right / max(1, right + wrong))


def mean_quality(qualities: Sequence[Quality]) -> Quality:
    return Quality(*map(statistics.fmean, zip(*qualities, strict=True)))
