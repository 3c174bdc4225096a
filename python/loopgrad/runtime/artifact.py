"""Exported programs. docs/export.md describes the file."""

from __future__ import annotations

import builtins
import dataclasses
import io
import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from loopgrad.errors import Error, NanDerivative, UnitExtent
from loopgrad.runtime import foreign, libraries, literals, signature
from loopgrad.runtime.careful import with_fallback
from loopgrad.runtime.device import arrays, open_for, program
from loopgrad.runtime.device.arrays import DeviceArray
from loopgrad.runtime.executable import Executable, Function
from loopgrad.runtime.foreign import transcript
from loopgrad.runtime.ports import Update
from loopgrad.runtime.preconditions import Preconditions
from loopgrad.runtime.results import Outcome
from loopgrad.support import cores
from loopgrad.support.files import write_whole

FORMAT, FORMAT_VERSION = "loopgrad artifact", 1
_MANIFEST = "manifest.json"


def write(path: Path, manifest: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
    content = io.BytesIO()
    described = json.dumps({"format": FORMAT, "version": FORMAT_VERSION, **manifest}).encode()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in {_MANIFEST: described, **files}.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, 1)
    try:
        write_whole(path, content.getvalue())
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None


def _with_updates(executable: Executable, outcome: Outcome) -> tuple[Executable, Preconditions]:
    """Mark the written ports of an early artifact, which lists its writes only in its outcome."""
    ports = list(executable.arguments)
    for number, output in outcome.written:
        result = output - outcome.inputs - outcome.containers
        ports[number] = ports[number]._replace(update=Update.CHANGES, result=result)
    targets = [(number,) for number, _ in outcome.written]
    return dataclasses.replace(executable, arguments=ports), Preconditions(targets=targets)


class Artifact:
    """An exported program. Call it with arguments of the types and shapes that it was given.

    Extents that were declared dynamic may have any value.
    """

    target: str

    def __init__(self, archive: zipfile.ZipFile) -> None:
        manifest = json.loads(archive.read(_MANIFEST)) if _MANIFEST in archive.namelist() else None
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise Error("it is not a loopgrad artifact")
        if manifest["version"] != FORMAT_VERSION:
            raise Error(
                f"it has version {manifest['version']!r}, "
                f"and this release reads version {FORMAT_VERSION}"
            )
        self._hardware, self.target = manifest["hardware"], manifest["hardware"]["name"]
        self._is_for_device = manifest["code"] == program.FILE_NAME
        executable = Executable.of(archive.read(manifest["code"]), manifest["executable"])
        self._ports, patterns = executable.arguments, literals.decode(manifest["arguments"])
        self._signature = signature.Signature(patterns, self._ports, manifest.get("assumes", ()))
        self._symbols = manifest.get("symbols", ())
        self._outcome = Outcome(*literals.decode(manifest["outcome"]))
        needed = Preconditions(*self._outcome.preconditions)
        if not self._outcome.preconditions:
            executable, needed = _with_updates(executable, self._outcome)
        self._check = needed.checker()
        call = self._load(executable, manifest).call
        if second := manifest.get("careful"):
            careful = Executable.of(archive.read(second["code"]), second["executable"])
            # That program also broadcasts any run-time extent of 1.
            causes = NanDerivative, UnitExtent
            call = with_fallback(call, self._load(careful, manifest | second).call, causes)
        self._run = self._outcome.wrap(call)
        if foreign.has_output(executable.checks):
            self._run = transcript.recording(self._run)
        self._captured = {number: literals.decode(value) for number, value in manifest["numbers"]}
        for number in manifest["arrays"]:
            element, shape, *_ = self._ports[number]
            data = np.frombuffer(bytearray(archive.read(f"input{number}")), element.numpy)
            self._captured[number] = data.reshape(shape or ())
        self._resident: dict[int, Any] = {}

    def _load(self, executable: Executable, manifest: Mapping[str, Any]) -> Function:
        exceptions = {
            name: getattr(builtins, base) for name, base in manifest["exceptions"].items()
        } | {UnitExtent.__name__: UnitExtent}
        if self._is_for_device:
            return executable.on_device(exceptions)
        libraries.require_machine(manifest["needs"])
        loaded = libraries.load(
            executable.code, manifest["code"].endswith(".so"), executable.symbol
        )
        return executable.bind(*loaded, cores.thread_count(), exceptions)

    def to_device(self, array: Any) -> DeviceArray:
        """As `loopgrad.to_device`, for this artifact's device."""
        if not self._is_for_device:
            raise Error("this artifact runs on the CPU, which takes NumPy's arrays as they are")
        return arrays.to_device(array, open_for(self._hardware))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        found, outcome = self._signature.bind(args, kwargs), self._outcome
        captured = self._captured
        if self._is_for_device and any(isinstance(x, DeviceArray) for x in found.values()):
            self._resident = self._resident or {
                k: self.to_device(x) if np.ndim(x) else x for k, x in captured.items()
            }
            captured = self._resident
        given = [
            found[k] if k in found else captured[k]
            for k in range(outcome.inputs + outcome.containers)
        ]
        signature.check_symbols(given, self._symbols)
        signature.check_writes(given[: outcome.inputs], [number for number, _ in outcome.written])
        if not self._check(given):
            raise ValueError("two arguments are one array, as they were not when this was exported")
        return self._run(given)

    def __repr__(self) -> str:
        return f"<loopgrad.runtime.Artifact for {self.target}>"


def load(path: str | os.PathLike[str]) -> Artifact:
    """Load what `Compiled.export` wrote. It holds code, so load only what you trust."""
    try:
        with zipfile.ZipFile(path) as archive:
            return Artifact(archive)
    except Error as error:
        problem = str(error)
    except OSError as error:
        problem = error.strerror or str(error)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        problem = f"it is not a loopgrad artifact, or is damaged ({error})"
    except (KeyError, ValueError, TypeError, AttributeError, IndexError, RuntimeError) as error:
        problem = f"it is damaged ({type(error).__name__}: {error})"
    raise Error(f"cannot load {os.fspath(path)}: {problem}")
