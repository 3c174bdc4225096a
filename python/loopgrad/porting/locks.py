"""Lock files: the conditions under which a port was validated, and what has changed since.

Format 1 is a JSON object. Besides `format` and `version` it has the sections of `state_of`, each of
which maps names to plain values.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from loopgrad.api.tuning import kernels
from loopgrad.errors import Error
from loopgrad.porting import inventory
from loopgrad.porting.runs import Runs
from loopgrad.support import cores

_FORMAT, _VERSION = "loopgrad port lock", 1
_SECTIONS = {
    "model": "the model's",
    "versions": "the version of",
    "target": "the target's",
    "routes": "the route of",
    "plans": "the plan of kernel",
}


class Drift(NamedTuple):
    """An entry that differs from the lock. A side that lacks it has None."""

    section: str
    name: str
    locked: Any
    now: Any
    text: str


def state_of(runs: Runs) -> dict[str, Any]:
    """The content of a lock file for the model as it runs now."""
    model, plans = runs.model, dict[str, str]()
    for region, given in dict(runs.regions()).items():
        arguments = region.arguments(given)
        plans |= {x.key: x.plan for x in kernels(region.compiled_for(arguments), *arguments)}
    routes: dict[str, set[str]] = {}
    for node, route in runs.routes().items():
        routes.setdefault(node.operator, set()).add(route.kind)
    found = {
        "format": _FORMAT,
        "version": _VERSION,
        "exclude": list(runs.settings.exclude),
        "model": {
            "weights": model.fingerprint(),
            "inputs": " ".join(f"{x.dtype}{list(x.shape)}" for x in model.arrays(model.inputs)),
            "number of operators": runs.counts.total(),
        },
        "versions": inventory.versions(model),
        "target": dataclasses.asdict(runs.hardware) | {"threads": cores.thread_count()},
        "routes": {name: " and ".join(sorted(kinds)) for name, kinds in sorted(routes.items())},
        "plans": dict(sorted(plans.items())),
    }
    plain: dict[str, Any] = json.loads(json.dumps(found, default=sorted))
    return plain


def read(path: Path) -> dict[str, Any]:
    try:
        found: dict[str, Any] = json.loads(path.read_bytes())
        if found["format"] != _FORMAT:
            raise KeyError
        if found["version"] != _VERSION:
            raise Error(f"{path} has format {found['version']}, and needs a newer loopgrad")
        is_whole = all(isinstance(found[name], dict) for name in _SECTIONS)
        if not (
            is_whole
            and isinstance(found["exclude"], list)
            and all(isinstance(x, str) for x in found["exclude"])
        ):
            raise KeyError
    except json.JSONDecodeError as error:
        raise Error(f"{path}:{error.lineno}: the lock file is damaged: {error.msg}") from None
    except (KeyError, TypeError, ValueError, RecursionError):
        raise Error(f"{path} is not a lock file of `loopgrad port`") from None
    return found


def drift(locked: dict[str, Any], now: dict[str, Any]) -> Iterator[Drift]:
    for section, phrase in _SECTIONS.items():
        # Descriptions gain fields, of which an earlier release's lock says nothing.
        added = {} if section == "target" else now[section]
        for name in {**locked[section], **added}:
            before, after = (side[section].get(name) for side in (locked, now))
            if before != after:
                shown = ["absent" if x is None else x for x in (before, after)]
                text = f"{phrase} {name}: {shown[0]} in the lock, {shown[1]} now"
                yield Drift(section, name, before, after, text)
