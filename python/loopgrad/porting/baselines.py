"""The file of `port --record`: a model's inputs, outputs and timings on its source machine.

Format 1 is a NumPy .npz file, with no pickle: `manifest` holds JSON as bytes, and the arrays are
`input0`, `input1`, ... and `output0`, .... An array of bfloat16 is stored as float32.
"""

from __future__ import annotations

import io
import json
import math
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loopgrad.dtypes import dtype_named
from loopgrad.errors import Error

_FORMAT, _VERSION = "loopgrad port record", 1


class Baseline(NamedTuple):
    weights: str
    """The fingerprint of the model's weights."""
    device: str
    versions: Mapping[str, str]
    seconds: float
    operators: Mapping[str, float]
    """The seconds of each operator."""
    inputs: Sequence[NDArray[Any]]
    outputs: Sequence[NDArray[Any]]


def to_bytes(baseline: Baseline) -> bytes:
    manifest = {"format": _FORMAT, "version": _VERSION, **baseline._asdict()}
    arrays: dict[str, Any] = {}
    for kind in ("input", "output"):
        listed = getattr(baseline, f"{kind}s")
        manifest[f"{kind}s"] = [each.dtype.name for each in listed]
        arrays |= {
            f"{kind}{k}": np.float32(x) if x.dtype.kind == "V" else x for k, x in enumerate(listed)
        }
    data = io.BytesIO()
    np.savez(data, manifest=np.frombuffer(json.dumps(manifest).encode(), np.uint8), **arrays)
    return data.getvalue()


def read(path: Path) -> Baseline:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as data:
            manifest = json.loads(data["manifest"].tobytes())
            if manifest["format"] != _FORMAT:
                raise KeyError
            if manifest["version"] != _VERSION:
                raise Error(f"{path} has format {manifest['version']}, and needs a newer loopgrad")
            for kind in ("input", "output"):
                names = enumerate(manifest[f"{kind}s"])
                manifest[f"{kind}s"] = [data[f"{kind}{k}"].astype(dtype_named(x)) for k, x in names]
            found = Baseline(*(manifest[name] for name in Baseline._fields))
            if not all(0 <= x < math.inf for x in (found.seconds, *found.operators.values())):
                raise ValueError
            return found
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        EOFError,
        zipfile.BadZipFile,
        zlib.error,
    ):
        raise Error(f"{path} is damaged, or was not written by `loopgrad port --record`") from None
