"""A CPU artifact's shared library: linking it, checking that it suits this machine, loading it."""

from __future__ import annotations

import ctypes
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from loopgrad.errors import Error

# LLVM's name of each feature that its code may use, and the flag for it in /proc/cpuinfo.
_FLAGS = {
    **{"sse3": "pni", "bmi": "bmi1", "lzcnt": "abm"},
    **{"neon": "asimd", "dotprod": "asimddp", "fullfp16": "asimdhp", "lse": "atomics"},
    **{
        name: name.replace(".", "")
        for name in """
            ssse3 sse4.1 sse4.2 sse4a popcnt movbe avx avx2 fma fma4 f16c xop bmi2 tbm gfni avxvnni
            avx512f avx512dq avx512cd avx512bw avx512vl avx512vbmi avx512vbmi2 avx512ifma avx512vnni
            avx512bf16 avx512fp16 avx512bitalg avx512vpopcntdq sve sve2 i8mm
        """.split()
    },
}


def checkable(features: Iterable[str]) -> list[str]:
    return sorted(_FLAGS.keys() & set(features))


def _architecture() -> str:
    return platform.machine().replace("arm64", "aarch64")


def _flags() -> set[str] | None:
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        return None
    listed = next((line for line in lines if line.startswith(("flags", "Features"))), None)
    return None if listed is None else set(listed.replace("_", "").split())


def require_machine(needs: Mapping[str, Any]) -> None:
    wanted, found = (needs["architecture"], needs["system"]), (_architecture(), sys.platform)
    if wanted != found:
        raise Error(
            "it was built for {} on {}, and this machine is {} on {}".format(*wanted, *found)
        )
    flags = _flags()
    if missing := [
        x for x in needs["features"] if flags is not None and _FLAGS.get(x, x) not in flags
    ]:
        raise Error(
            f"it needs {', '.join(missing)}, which this CPU lacks; export it for a target that "
            "this machine runs"
        )


def linked(code: bytes, architecture: str) -> bytes | None:
    """An object file as a shared library, if there is a linker for it."""
    commands = [[name, "-shared"] for name in ("ld.lld", f"{architecture}-linux-gnu-ld")]
    if architecture == _architecture():
        is_mac = sys.platform == "darwin"
        commands.append(
            ["cc", "-shared", "-undefined", "dynamic_lookup"] if is_mac else ["ld", "-shared"]
        )
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "code.o"), Path(folder, "code.so")
        source.write_bytes(code)
        for command in (each for each in commands if shutil.which(each[0])):
            if not subprocess.run([*command, source, "-o", target], capture_output=True).returncode:
                return target.read_bytes()
    return None


def load(code: bytes, is_linked: bool, symbol: str) -> tuple[int, object]:
    """Returns a function's address, and the library object that must outlive its use."""
    library = code if is_linked else linked(code, _architecture())
    if library is None:
        raise Error(
            "it was exported without a linker for this CPU, so it needs `ld` here: install binutils"
        )
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "code.so")).write_bytes(library)
        try:
            loaded = ctypes.CDLL(str(path))
        except OSError as error:
            raise Error(f"its library cannot be loaded: {error}") from None
    return ctypes.cast(loaded[symbol], ctypes.c_void_p).value or 0, loaded
