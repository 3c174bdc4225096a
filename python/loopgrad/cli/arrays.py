"""The arrays and numbers that commands read and write."""

from __future__ import annotations

import contextlib
import io
import math
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from loopgrad.dtypes import BF16, SUPPORTED
from loopgrad.errors import Error
from loopgrad.support import trees
from loopgrad.support.files import write_all

_BOOLEANS = {"true": True, "false": False}
_DTYPES = {x.name if x.is_bool else f"{x.kind}{x.bits}": x.name for x in SUPPORTED if x != BF16}


def read(word: str) -> Any:
    """A number, or the array in a .npy file. Nothing is ever unpickled."""
    if word.lower() in _BOOLEANS:
        return _BOOLEANS[word.lower()]
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(word)
    if not os.path.exists(word):
        raise Error(f"'{word}' is neither a number nor a file that exists")
    with open(word, "rb") as file:
        if not file.peek().startswith(np.lib.format.MAGIC_PREFIX):
            raise Error(f"{word} is not a .npy file; write one with np.save")
        try:
            with warnings.catch_warnings(action="ignore"):
                array = np.lib.format.read_array(file, allow_pickle=False)
        except Exception as error:  # A damaged header can fail in Python's own parser.
            reason = str(error).partition("\n")[0] or type(error).__name__
            raise Error(f"cannot read {word}: {reason}") from None
    if array.dtype.kind not in "biuf":
        raise Error(f"{word} holds {array.dtype}, not real numbers")
    return array


def read_or_random(word: str, rng: np.random.Generator) -> Any:
    """As `read`, but a type such as f32[384,768] gives a random array."""
    found = re.fullmatch(r"(\w+)\[([\d,x ]*)\]", word, re.ASCII)
    if found is None or os.path.exists(word):
        return read(word)
    dtype = _DTYPES.get(found[1], found[1])
    if dtype not in _DTYPES.values():
        raise Error(f"the type in '{word}' must be one of {', '.join(_DTYPES)}")
    shape = [int(n) for n in re.findall(r"\d+", found[2])]
    try:
        drawn = (
            rng.standard_normal(shape) if dtype.startswith("float") else rng.integers(2, size=shape)
        )
        return drawn.astype(dtype)
    except (MemoryError, ValueError):
        raise Error(f"'{word}' is too large") from None


def flatten(value: Any, path: str = "result") -> Iterator[tuple[str, Any]]:
    """Each array or number in a result, with the expression that selects it."""
    if trees.is_container(value):
        for key in trees.keys(value):
            yield from flatten(value[key], f"{path}[{key!r}]")
    elif value is not None:
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise Error(f"{path} is a {type(value).__name__}, not an array or a number")
        yield path, array


def to_json(value: Any) -> Any:
    """Nested lists of numbers. JSON has no NaN or infinity, so those become strings."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list):
        return [to_json(each) for each in value]
    return value if math.isfinite(value) else str(value)


def check_outputs(paths: Sequence[Path], *, overwrite: bool) -> None:
    if len({os.path.realpath(path) for path in paths}) < len(paths):
        raise Error("two results cannot be saved to the same file")
    for path in paths:
        if path.exists() and not path.is_file():
            raise Error(f"{path} is not a regular file")
        if os.path.lexists(path) and not overwrite:
            raise Error(f"{path} exists; pass --force to overwrite it")
        if not path.parent.is_dir():
            raise Error(f"the folder {path.parent} does not exist")


def save(paths: Sequence[Path], arrays: Sequence[Any]) -> None:
    """Write every array in full before any file is replaced."""
    contents = [io.BytesIO() for _ in paths]
    for content, array in zip(contents, arrays, strict=True):
        np.save(content, array, allow_pickle=False)
    write_all({path: content.getvalue() for path, content in zip(paths, contents, strict=True)})
