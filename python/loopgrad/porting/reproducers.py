"""A script that shows one operator's fault, and needs nothing of the model."""

from __future__ import annotations

from typing import Any

from loopgrad.importers.graph import Node
from loopgrad.porting.runs import Runs

FOLDER = "reproducers"

_SCRIPT = '''\
"""One operator, on the inputs that it had in the model. The exit status is 1 while it is wrong."""

import sys
from pathlib import Path

import numpy as np

HERE, OPTIONS, LIMIT = Path(__file__).parent, {options!r}, {limit!r}
{setup}
{body}
worst = 0.0
for ours, reference in zip(found, exact):
    ours, reference = np.float64(ours), np.float64(reference)
    same = (ours == reference) | (np.isnan(ours) & np.isnan(reference))
    errors = np.nan_to_num(np.abs(np.where(same, 0, ours - reference)), nan=np.inf)
    sizes = np.abs(np.nan_to_num(reference, posinf=0, neginf=0))
    if errors.any():
        peak, l2 = errors.max() / sizes.max(), np.linalg.norm(errors) / np.linalg.norm(sizes)
        worst = max(worst, peak, l2)
print(f"relative error {{worst:.3g}}, limit {{LIMIT:g}}")
sys.exit(int(worst > LIMIT))
'''
_SETUP = """
# The fault is in a replacement, which this registers.
import runpy

runpy.run_path({file!r})[{function!r}]()
"""


def write(
    runs: Runs, node: Node, args: list[Any], stem: str, limit: float, is_replaced: bool
) -> dict[str, bytes]:
    """The files by path: the script, then its data. Empty if the operator cannot run alone."""
    model = runs.model
    if (made := model.reproducer(node, args, stem)) is None:
        return {}
    setup = ""
    if is_replaced and model.origin:
        setup = _SETUP.format(file=model.origin[0], function=model.origin[1])
    options = {"target": runs.settings.target, "fallback": False}
    script = _SCRIPT.format(options=options, limit=limit, setup=setup, body=made[0])
    return {
        f"{FOLDER}/{name}": data
        for name, data in {f"{stem}.py": script.encode(), **made[1]}.items()
    }
