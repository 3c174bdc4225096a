"""Pretrained models beside eager PyTorch, Inductor and ONNX Runtime. It takes about 35 minutes."""

from __future__ import annotations

import copy
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
import torch

import loopgrad as lg
from loopgrad import torch_backend
from loopgrad.support import cores
from pretrained_models import MODELS, RELATIVES, load
from thresholds import at_least, below
from timing import compare, in_fresh_process

_TUNING_SECONDS = 300
_LIMIT, _LEAST_UNTUNED, _MEAN_TUNED = 1e-5, 0.8, 1.2
_COLUMNS = (
    "Model | Error | Eager's error | Eager, ms | Untuned | Tuned | Inductor | ONNX Runtime | "
    "Compile, s | Inductor's | ONNX's"
)


def _error(found: Any, exact: torch.Tensor) -> float:
    errors = torch.as_tensor(found).double() - exact
    return max(float(errors.norm() / exact.norm()), float(errors.abs().max() / exact.abs().max()))


def _compiled(model: Any, inputs: Any, **options: Any) -> Callable[[], Any]:
    function = torch.compile(model, fullgraph=True, **options)
    return lambda: function(*inputs)


def _by_onnx_runtime(model: Any, inputs: Any, folder: str) -> Callable[[], Any]:
    path, options = Path(folder, "model.onnx"), onnxruntime.SessionOptions()
    torch.onnx.export(model, inputs, path, dynamo=False)  # The newer exporter fails on T5.
    options.intra_op_num_threads = cores.thread_count()
    session = onnxruntime.InferenceSession(path, options)
    feeds = {x.name: y.numpy() for x, y in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feeds)[0]


@torch.no_grad()
def _measure(name: str, rounds: int) -> dict[str, float]:
    warnings.simplefilter("ignore")
    torch.set_num_threads(cores.thread_count())
    model, inputs = load(name)
    exact = copy.deepcopy(model).double()(
        *(x.double() if x.is_floating_point() else x for x in inputs)
    )
    torch.compile(torch.sin, backend="aot_eager")(torch.ones(1))  # Neither side pays for imports.
    found = {"eager's error": _error(model(*inputs), exact)}

    def side(label: str, make: Callable[[], Callable[[], Any]], limit: float) -> Callable[[], Any]:
        start = time.perf_counter()
        result = (call := make())()
        found[f"{label} compile"] = time.perf_counter() - start
        found[f"{label} error"] = _error(result, exact)
        assert found[f"{label} error"] <= limit, f"{name}, {label}: {found}"
        _, found["eager"], found[label] = compare(call, lambda: model(*inputs), rounds)
        return call

    with tempfile.TemporaryDirectory() as folder:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["LOOPGRAD_CACHE_DIR"] = folder
        options = {"backend": "loopgrad", "options": {"fallback": False, "pack": True}}
        ours = side("untuned", lambda: _compiled(model, inputs, **options), _LIMIT)
        with lg.routes() as ran:
            ours()
        assert ran.generated and not ran.fallback
        if name in MODELS:
            torch_backend.tune(ours, seconds=_TUNING_SECONDS, progress=False)
            side("tuned", lambda: ours, _LIMIT)
            side("inductor", lambda: _compiled(model, inputs), 10 * _LIMIT)
            side("onnx", lambda: _by_onnx_runtime(model, inputs, folder), 10 * _LIMIT)
    return found


def run(rounds: int) -> bool:
    print(f"| {_COLUMNS} |\n|---{'|--:' * _COLUMNS.count('|')}|")
    rows = {}
    for name, (repository, _) in (MODELS | RELATIVES).items():
        row = rows[name] = in_fresh_process(_measure, name, rounds)
        errors = max(row["untuned error"], row.get("tuned error", 0)), row["eager's error"]
        cells = [repository, *(f"{x:.1e}" for x in errors), f"{1e3 * row['eager']:.0f}"]
        cells += [
            f"{row[x]:.2f}" if x in row else "" for x in ("untuned", "tuned", "inductor", "onnx")
        ]
        cells += [
            f"{row[f'{x} compile']:.0f}" if x in row else ""
            for x in ("untuned", "inductor", "onnx")
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    means = {
        label: statistics.geometric_mean(rows[name][label] for name in MODELS)
        for label in ("untuned", "tuned", "inductor", "onnx")
    }
    print("\nGeometric means:", ", ".join(f"{label} {x:.2f}" for label, x in means.items()), "\n")
    met = [
        at_least(f"{name}: the untuned speed-up", row["untuned"], _LEAST_UNTUNED)
        for name, row in rows.items()
    ]
    met.append(at_least("the mean tuned speed-up", means["tuned"], _MEAN_TUNED))
    for name in MODELS:
        ours, inductors = rows[name]["untuned compile"], rows[name]["inductor compile"]
        met.append(below(f"{name}: the compile time in s", ours, inductors))
    return all(met)
