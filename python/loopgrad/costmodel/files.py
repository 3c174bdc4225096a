"""Model files: a NumPy .npz of plain arrays, of which one is a JSON header. Nothing is pickled."""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from pathlib import Path

import numpy as np

from loopgrad.costmodel.model import Features, Model
from loopgrad.errors import Error
from loopgrad.support.files import write_whole

FORMAT, FORMAT_VERSION = "loopgrad cost model", 1
KINDS = "mlp", "trees"
DEFAULT_KIND = "mlp"


def kind_named(name: str) -> type[Model]:
    if name not in KINDS:
        raise ValueError(f"the model must be one of {', '.join(KINDS)}, not {name!r}")
    if name == "trees":  # XGBoost takes a while to load.
        from loopgrad.costmodel.trees import Trees

        return Trees
    from loopgrad.costmodel.mlp import Mlp

    return Mlp


def shipped(kind: str) -> Path:
    return Path(__file__).with_name("pretrained") / f"{kind}.npz"


def write(model: Model, path: Path) -> None:
    header = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "kind": model.kind,
        "features": model.names,
    }
    content = io.BytesIO()
    described = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez_compressed(content, allow_pickle=False, header=described, **model.to_arrays())
    write_whole(path, content.getvalue())


def _parse(data: bytes) -> Model:
    if not zipfile.is_zipfile(io.BytesIO(data)):
        raise ValueError("it is not a loopgrad cost model")
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        header = json.loads(arrays["header"].tobytes()) if "header" in arrays else None
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise ValueError("it is not a loopgrad cost model")
        if header["version"] != FORMAT_VERSION:
            found = header["version"]
            raise ValueError(
                f"it has version {found}, and this release reads version {FORMAT_VERSION}"
            )
        names = tuple(map(str, header["features"]))
        model = kind_named(header["kind"]).from_arrays(names, arrays)
    if not np.isfinite(model.predict(Features(names, np.ones((2, len(names)), np.float32)))).all():
        raise ValueError("its predictions are not finite")
    return model


def read(path: Path) -> Model:
    try:
        return _parse(path.read_bytes())
    except OSError as error:
        problem = error.strerror or str(error)
    except KeyError as error:
        problem = f"a part is missing ({error})"
    except (
        ValueError,
        TypeError,
        IndexError,
        EOFError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        problem = str(error).partition("\n")[0]
    raise Error(f"cannot use the cost model {path}: {problem}")
