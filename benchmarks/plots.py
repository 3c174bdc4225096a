"""The figures in the docs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from matplotlib import pyplot


def figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (6.4, 3.6), **options: Any
) -> Any:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": ""})
    return pyplot.subplots(rows, columns, figsize=size, layout="constrained", **options)


def save(drawn: Any, name: str) -> None:
    path = Path(__file__).parents[1] / "docs" / f"{name}.svg"
    drawn.savefig(path, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
