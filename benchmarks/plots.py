"""The figures in the docs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import pyplot


def figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (6.4, 3.6), **options: Any
) -> Any:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": ""})
    return pyplot.subplots(rows, columns, figsize=size, layout="constrained", **options)


def save(drawn: Any, name: str) -> None:
    """Writes the figure into docs/, unless run.py has named another folder."""
    path = Path(
        os.environ.get("BENCHMARK_PLOTS", Path(__file__).parents[1] / "docs"), f"{name}.svg"
    )
    path.parent.mkdir(exist_ok=True)
    drawn.savefig(path, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))


def bars(
    name: str, labels: Sequence[str], series: Mapping[str, Sequence[float]], title: str
) -> None:
    """A bar chart of ratios to a peer, with a line at 1."""
    drawn, axes = figure(size=(6.4, 0.9 + 0.3 * len(labels)))
    height, places = 0.8 / len(series), np.arange(len(labels))
    for k, (label, ratios) in enumerate(series.items()):
        shift = (k - (len(series) - 1) / 2) * height
        drawn_bars = axes.barh(places + shift, ratios, height, label=label)
        axes.bar_label(drawn_bars, fmt="%.2f", padding=2, fontsize="x-small")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(yticks=places, yticklabels=labels, xlabel=title, xmargin=0.1)
    axes.invert_yaxis()
    if len(series) > 1:
        drawn.legend(loc="outside right upper", fontsize="small")
    save(drawn, name)
