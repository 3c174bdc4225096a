"""Phase 1: the environment, the source's ties to CUDA, and the model's operators."""

from __future__ import annotations

import importlib.metadata
import platform
from collections import defaultdict
from pathlib import Path
from typing import Any

from loopgrad._version import __version__
from loopgrad.hardware import detect
from loopgrad.importers.graph import Node
from loopgrad.importers.runner import FALLBACK
from loopgrad.ir import _compiler
from loopgrad.porting import scan
from loopgrad.porting.study import Study
from loopgrad.porting.subject import Subject

GRAPH_BREAKS = "graph breaks"
"""The name under which code between a model's graphs is listed among its operators."""

_MODULES_SHOWN = 8


def versions(subject: Subject) -> dict[str, str]:
    found = {
        "loopgrad": __version__,
        "llvm": _compiler.LLVM_VERSION,
        "python": platform.python_version(),
    }
    for package in ("numpy", *subject.packages):
        try:
            found[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            found[package] = "not installed"
    return found


def environment(subject: Subject) -> dict[str, Any]:
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": detect.host().llvm_cpu,
        "threads": detect.thread_count(),
        "native_device": subject.device,
        "versions": versions(subject),
    }


def place_of(node: Node) -> str:
    return f"{node.span.file}:{node.span.line}" if node.span else ""


def seconds_by_operator(study: Study) -> dict[str, float]:
    """Natively, the slowest first."""
    found: dict[str, float] = defaultdict(float)
    for node, seconds in study.native_seconds.items():
        found[node.operator if node else GRAPH_BREAKS] += seconds
    return dict(sorted(found.items(), key=lambda pair: -pair[1]))


def _operators(study: Study) -> list[dict[str, Any]]:
    seconds, nodes = seconds_by_operator(study), defaultdict(list)
    for node in sorted(study.counts, key=lambda node: -study.native_seconds[node]):
        nodes[node.operator].append(node)
    breaks = sum(study.subject.graph_breaks.values())
    return [
        {
            "operator": name,
            "count": sum(map(study.counts.__getitem__, nodes[name])) or breaks,
            "seconds": spent,
            "share": spent / sum(seconds.values()),
            "modules": [*dict.fromkeys(x.module for x in nodes[name] if x.module)][:_MODULES_SHOWN],
            "source": next(map(place_of, nodes[name]), ""),
        }
        for name, spent in seconds.items()
    ]


def take(study: Study, source: Path | None) -> dict[str, Any]:
    routes = study.routes()
    names = {node.operator for node in routes}
    missing = {node.operator for node, route in routes.items() if route.kind == FALLBACK}
    return {
        "environment": environment(study.subject),
        "source": scan.scan(source) if source else None,
        "operators": _operators(study),
        "supported": {
            "operators": len(names),
            "share": 1 - len(missing) / max(1, len(names)),
            "missing": sorted(missing),
        },
    }
