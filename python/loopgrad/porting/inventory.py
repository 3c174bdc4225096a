"""The phase `stock`: the environment, the source's CUDA dependencies, and the operators."""

from __future__ import annotations

import importlib.metadata
import platform
from collections import defaultdict
from pathlib import Path

from loopgrad._version import __version__
from loopgrad.importers.graph import Node
from loopgrad.importers.runner import FALLBACK
from loopgrad.ir import _compiler
from loopgrad.porting import scan
from loopgrad.porting.models.base import Model
from loopgrad.porting.report.records import (
    GRAPH_BREAKS,
    Environment,
    Inventory,
    OperatorUsage,
    Support,
)
from loopgrad.porting.runs import Runs
from loopgrad.support import cores
from loopgrad.targets import registry

_MODULES_SHOWN = 8


def versions(model: Model) -> dict[str, str]:
    found = {
        "loopgrad": __version__,
        "llvm": _compiler.LLVM_VERSION,
        "python": platform.python_version(),
    }
    for package in ("numpy", *model.packages):
        try:
            found[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            found[package] = "not installed"
    return found


def environment(model: Model) -> Environment:
    return Environment(
        system=f"{platform.system()} {platform.machine()}",
        cpu=registry.host().summary()["name"],
        threads=cores.thread_count(),
        native_device=model.device,
        versions=versions(model),
    )


def place_of(node: Node) -> str:
    return f"{node.span.file}:{node.span.line}" if node.span else ""


def seconds_by_operator(runs: Runs) -> dict[str, float]:
    """Each operator's time in the framework, the slowest first."""
    found: dict[str, float] = defaultdict(float)
    for node, seconds in runs.native_seconds.items():
        found[node.operator if node else GRAPH_BREAKS] += seconds
    return dict(sorted(found.items(), key=lambda pair: -pair[1]))


def _operators(runs: Runs) -> list[OperatorUsage]:
    seconds, nodes = seconds_by_operator(runs), defaultdict(list)
    for node in sorted(runs.counts, key=lambda node: -runs.native_seconds[node]):
        nodes[node.operator].append(node)
    breaks = sum(runs.model.graph_breaks.values())
    return [
        OperatorUsage(
            operator=name,
            count=breaks if name == GRAPH_BREAKS else sum(runs.counts[x] for x in nodes[name]),
            seconds=spent,
            share=spent / sum(seconds.values()),
            modules=[*dict.fromkeys(x.module for x in nodes[name] if x.module)][:_MODULES_SHOWN],
            source=next(map(place_of, nodes[name]), ""),
        )
        for name, spent in seconds.items()
    ]


def take(runs: Runs, source: Path | None) -> Inventory:
    routes = runs.routes()
    names = {node.operator for node in routes}
    missing = {node.operator for node, route in routes.items() if route.kind == FALLBACK}
    return Inventory(
        environment=environment(runs.model),
        source=scan.scan(source) if source else None,
        operators=_operators(runs),
        supported=Support(len(names), 1 - len(missing) / max(1, len(names)), sorted(missing)),
    )
