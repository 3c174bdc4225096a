"""Train, evaluate, export or import the tuner's cost model."""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loopgrad.cli import arrays, options
from loopgrad.cli.store import read_files
from loopgrad.errors import Error

if TYPE_CHECKING:
    from loopgrad.costmodel.model import Model
    from loopgrad.store.queries import KernelTrials

_Report = tuple[dict[str, Any], str]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=_ACTIONS, help="what to do with the model")
    parser.add_argument(
        "files",
        nargs="*",
        type=Path,
        metavar="FILE",
        help="for import and export, a model file; for train and eval, exported stores to use "
        "instead of the local store",
    )
    options.add_model(parser)
    parser.add_argument(
        "--from", dest="base", type=Path, metavar="FILE", help="the model to fine-tune or evaluate"
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="write the model, and do not install it"
    )
    options.add_force(parser)


def _stored_trials(arguments: argparse.Namespace) -> list[KernelTrials]:
    from loopgrad.store import queries
    from loopgrad.tuning import training

    return training.usable(
        queries.trials_in(read_files(arguments.files)[0] if arguments.files else queries.dump())
    )


def _kind(arguments: argparse.Namespace) -> str:
    from loopgrad.costmodel import files

    return arguments.model or files.DEFAULT_KIND


def _chosen(arguments: argparse.Namespace) -> tuple[Model, Path]:
    from loopgrad.tuning import training

    if arguments.base is None:
        return training.base_model(_kind(arguments))
    return training.read_model(arguments.base), arguments.base


def _save(model: Model, output: Path | None) -> _Report:
    """Write a model to `output`, or else install it, keeping the previous one as a backup."""
    from loopgrad.costmodel import files
    from loopgrad.tuning import training

    path = output or training.installed(model.kind)
    if output is None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            os.replace(path, path.with_suffix(".previous.npz"))
    files.write(model, path)
    return {"file": str(path), "model": model.kind}, f"The {model.kind} model is in {path}"


def _train(arguments: argparse.Namespace) -> _Report:
    from loopgrad.tuning import training

    if arguments.output:
        arrays.check_outputs([arguments.output], overwrite=arguments.force)
    kernels, base = _stored_trials(arguments), arguments.base and _chosen(arguments)[0]
    report, text = _save(
        training.train(kernels, _kind(arguments), arguments.seed, base), arguments.output
    )
    counts = {
        "trials": sum(len(each.trials) for each in kernels),
        "kernels": len({each.key for each in kernels}),
        "machines": len({each.machine for each in kernels}),
    }
    return (
        report | counts,
        f"Learned from {', '.join(f'{n:,} {x}' for x, n in counts.items())}\n{text}",
    )


def _evaluate(arguments: argparse.Namespace) -> _Report:
    from loopgrad.tuning import training

    (model, path), kernels = _chosen(arguments), _stored_trials(arguments)
    qualities = [training.evaluate(model, each) for each in kernels]
    mean = training.mean_quality(qualities)
    lines = [f"The {model.kind} model in {path}", "", " Top 1  Top 5  Pairs  Trials  Kernel"]
    rows = []
    for kernel, quality in zip(kernels, qualities, strict=True):
        rows.append(
            {
                "key": kernel.key,
                "machine": str(kernel.machine),
                "trials": len(kernel.trials),
                **quality._asdict(),
            }
        )
        lines.append(
            f"{' '.join(f'{x:6.3f}' for x in quality)} {len(kernel.trials):7,}  "
            f"{kernel.key} on {kernel.machine.label}"
        )
    lines.append(f"{' '.join(f'{x:6.3f}' for x in mean)}          mean")
    return {"file": str(path), "model": model.kind, **mean._asdict(), "kernels": rows}, "\n".join(
        lines
    )


def _one_file(arguments: argparse.Namespace) -> Path:
    given: list[Path] = [*arguments.files, *filter(None, [arguments.output])]
    if len(given) != 1:
        raise Error(f"write it as: loopgrad model {arguments.action} FILE")
    return given[0]


def _export(arguments: argparse.Namespace) -> _Report:
    arrays.check_outputs([path := _one_file(arguments)], overwrite=arguments.force)
    return _save(_chosen(arguments)[0], path)


def _import(arguments: argparse.Namespace) -> _Report:
    from loopgrad.tuning import training

    return _save(training.read_model(_one_file(arguments)), None)


_ACTIONS = {"train": _train, "eval": _evaluate, "export": _export, "import": _import}


def main(arguments: argparse.Namespace) -> int:
    report, text = _ACTIONS[arguments.action](arguments)
    print(json.dumps(report) if arguments.json else text)
    return 0
