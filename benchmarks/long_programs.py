"""Programs of any number of operations, none of them in a loop."""

from __future__ import annotations

import random
import runpy
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

# Statements of four operations each.
_SCALAR = (
    "{x} = np.sin({y}) * {c} + {z} / 2",
    "{x} = ({y} - {z} * {c}) / (2 + {c})",
    "{x} = np.tanh({y} * {z} + {c}) / 2",
)
_ARRAY = (
    *_SCALAR,
    "{x} = np.tanh({y} @ w + {z} * {c})",
    "{x} = {y} * {c} - np.mean({z}) / 2",
)
KINDS = {"scalars": (_SCALAR, ()), "arrays": (_ARRAY, (32, 64))}


def program(kind: str, operations: int) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """A loss, to differentiate by its first argument, and its arguments."""
    (statements, shape), pick, names = KINDS[kind], random.Random(0), "abc"
    lines = ["import numpy as np", "def loss(a, w):", "    b = c = a"]
    for k in range(operations // 4):
        x, y, z = (names[(k + shift) % 3] for shift in (0, 2, 1))
        lines.append("    " + pick.choice(statements).format(x=x, y=y, z=z, c=pick.random()))
    lines.append("    return np.sum(a + b + c)")
    path = Path(tempfile.mkdtemp(dir=_FOLDER.name), "program.py")
    path.write_text("\n".join(lines))
    return runpy.run_path(str(path))["loss"], (np.full(shape, 0.5), np.eye(64))


_FOLDER = tempfile.TemporaryDirectory()
