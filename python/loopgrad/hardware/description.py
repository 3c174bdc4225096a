"""What the compiler knows of a CPU, and the file format that describes any hardware."""

from __future__ import annotations

import functools
import tomllib
from dataclasses import dataclass
from pathlib import Path

from loopgrad.errors import Error
from loopgrad.hardware.devices import Gpu, Npu
from loopgrad.hardware.fields import between, build, one_of, required
from loopgrad.ir import _compiler
from loopgrad.support.files import decode

FORMAT_VERSION = 1
_FOLDER = Path(__file__).with_name("descriptions")
CPUS = {path.stem: path for path in sorted(_FOLDER.glob("*.toml"))}
BUILT_IN = CPUS | {path.stem: path for path in sorted(_FOLDER.glob("devices/*.toml"))}

# The features that generated code and its calling convention cannot do without, or with.
_BASELINES = {"x86_64": {"64bit", "64bit-mode", "sse2"}, "aarch64": {"fp-armv8", "neon"}}
_UNUSABLE = {"16bit-mode", "32bit-mode", "soft-float"}


@functools.cache
def _features(architecture: str, cpu: str, changes: str) -> frozenset[str]:
    return frozenset(_compiler.enabled_features(architecture, cpu, changes))


@dataclass(frozen=True)
class Cpu:
    """A CPU."""

    family: str = one_of("cpu")
    name: str = required()
    architecture: str = one_of("x86_64", "aarch64")
    llvm_cpu: str = required()
    """LLVM's name for the processor or the instruction level."""
    requires: tuple[str, ...] = required()
    """The features, by LLVM's names, that a machine needs to run the code."""
    vector_bytes: int = one_of(16, 32, 64)
    vector_registers: int = between(8, 64)
    fma: bool = required()
    l1_bytes: int = between(2**10, 2**24)
    l2_bytes: int = between(2**14, 2**30)
    """The data caches of one core."""
    llvm_features: str = ""
    """Changes to the processor's features, as in "+fma,-avx512f"."""

    @property
    def features(self) -> frozenset[str]:
        """Every feature that LLVM may use in code for this machine."""
        return _features(self.architecture, self.llvm_cpu, self.llvm_features)


Description = Cpu | Gpu | Npu
_FAMILIES: dict[str, type[Description]] = {"cpu": Cpu, "gpu": Gpu, "npu": Npu}


def _parse(text: str) -> Description:
    """Raises ValueError for anything that is wrong."""
    entries = tomllib.loads(text)
    version = entries.pop("version", None)
    if type(version) is not int or version != FORMAT_VERSION:
        found = "no 'version'" if version is None else f"version {version!r}"
        raise ValueError(f"it has {found}, and this release reads version {FORMAT_VERSION}")
    family = entries.get("family")
    if not isinstance(family, str) or family not in _FAMILIES:
        if "family" not in entries:
            raise ValueError("'family' is missing")
        raise ValueError(f"'family' must be one of {', '.join(_FAMILIES)}, not {family!r}")
    made = build(_FAMILIES[family], entries)
    if isinstance(made, Cpu):
        _check_with_llvm(made)
    return made


def _check_with_llvm(hardware: Cpu) -> None:
    """LLVM ends the process if it is asked for code for a processor that it cannot serve."""
    required = ",".join(f"+{name}" for name in hardware.requires)
    try:
        _features(hardware.architecture, hardware.llvm_cpu, required)
        missing = _BASELINES[hardware.architecture] - hardware.features
    except RuntimeError as error:
        raise ValueError(f"{error} on {hardware.architecture}") from None
    if missing:
        raise ValueError(f"'llvm_cpu' and 'llvm_features' must provide {min(missing)}")
    if unusable := _UNUSABLE & hardware.features:
        raise ValueError(f"'llvm_features' must not enable {min(unusable)}")


def read(path: Path) -> Description:
    try:
        return _parse(decode(path.read_bytes()))
    except (OSError, ValueError, RecursionError) as error:
        problem = error.strerror if isinstance(error, OSError) else error
        raise Error(f"cannot use the hardware description {path}: {problem}") from None
