"""Finding the family for a target's name, a description file, or a key of the tuning store.

This is the only module that knows which families exist. A family is imported when it is first
needed. Another package adds one with an entry point, whose name is the family's:

    [project.entry-points."loopgrad.targets"]
    dsp = "my_package.target:Dsp"
"""

from __future__ import annotations

import functools
import os
import pkgutil
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from loopgrad.errors import Error
from loopgrad.support.files import decode
from loopgrad.targets import fields
from loopgrad.targets.interface import Machine, Target

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_T = TypeVar("_T", bound=Target)

FORMAT_VERSION = 1
"""Of description files."""
HOST = "cpu"
"""The name of this machine's processor as a target, and of its family."""
_ENTRY_POINT_GROUP = "loopgrad.targets"
_BUILT_IN = {
    HOST: "loopgrad.targets.cpu.target:Cpu",
    "gpu": "loopgrad.targets.gpu.target:Gpu",
    "npu": "loopgrad.targets.npu.target:Npu",
}
_without_files: dict[str, Target] = {}


@functools.cache
def _plug_ins() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points  # It is slow to import, and seldom needed.

    found = {each.name: each for each in entry_points(group=_ENTRY_POINT_GROUP)}
    return {name: found[name] for name in sorted(found) if name not in _BUILT_IN}


def _family_names() -> Iterator[str]:
    """Installed packages are searched only if the caller goes past the built-in families."""
    yield from _BUILT_IN
    yield from _plug_ins()


@functools.cache
def family(name: str) -> type[Target]:
    path = _BUILT_IN.get(name) or _plug_ins()[name].value
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise Error(f'cannot load the family of targets "{name}" from {path}: {error}') from error
    if not (isinstance(found, type) and issubclass(found, Target)):
        raise Error(f'the family of targets "{name}" is {path}, which is not a subclass of Target')
    return found


def families() -> Iterator[type[Target]]:
    return map(family, _family_names())


def provider(hardware: Target) -> str:
    """The name and version of the package that adds a target's family. It is empty for ours."""
    package = None if hardware.family in _BUILT_IN else _plug_ins()[hardware.family].dist
    return f"{package.name} {package.version}" if package else ""


def register_passes() -> None:
    for each in families():
        each.backend_type()


@functools.cache
def files_of(kind: type[Target]) -> dict[str, Path]:
    """A family's own descriptions, by their targets' names."""
    paths = kind.descriptions.glob("*.toml") if kind.descriptions else ()
    return {path.stem: path for path in sorted(paths)}


def files() -> dict[str, Path]:
    return {name: path for each in families() for name, path in files_of(each).items()}


def short_names() -> list[str]:
    return list(dict.fromkeys(name for each in families() for name in each.short_names))


def _parse(text: str) -> Target:
    """Raises ValueError for anything that is wrong."""
    entries = tomllib.loads(text)
    version = entries.pop("version", None)
    if type(version) is not int or version != FORMAT_VERSION:
        found = "no 'version'" if version is None else f"version {version!r}"
        raise ValueError(f"it has {found}, and this release reads version {FORMAT_VERSION}")
    if "family" not in entries:
        raise ValueError("'family' is missing")
    if (name := entries["family"]) not in _family_names():
        raise ValueError(f"'family' must be one of {', '.join(_family_names())}, not {name!r}")
    made = fields.build(family(name), entries)
    made.validate()
    return made


def read(path: Path) -> Target:
    try:
        return _parse(decode(path.read_bytes()))
    except (OSError, ValueError, RecursionError) as error:
        problem = error.strerror if isinstance(error, OSError) else error
        raise Error(f"cannot use the hardware description {path}: {problem}") from None


def name_for(hardware: Target) -> str:
    """A name that `resolve` knows in this process, for a target with no file. Passes take names."""
    name = f"<hardware {hash(hardware):x}>"
    _without_files[name] = hardware
    return name


def resolve(target: str) -> Target:
    """The target with this name, or the one that the file at this path describes."""
    if target in _without_files:
        return _without_files[target]
    is_file = os.path.exists(target)
    if is_file and Path(target).suffix == ".toml":  # No name ends so, and no family need be asked.
        return read(Path(target))
    for each in families():
        if target in each.short_names:
            return each.from_short_name(target)
        if target in files_of(each):
            return read(files_of(each)[target])
    if is_file:
        return read(Path(target))
    known = ", ".join(f'"{name}"' for name in (*short_names(), *files()))
    raise Error(f'unknown target "{target}": use {known}, or the path of a hardware description')


def resolve_as(kind: type[_T], target: str) -> _T:
    """As `resolve`, for a pass that serves only some families."""
    found = resolve(target)
    if not isinstance(found, kind):
        raise Error(f'this cannot be done for "{target}", whose family is {found.family}')
    return found


def host() -> Target:
    return resolve(HOST)


def parse_machine(key: str) -> Machine:
    """Raises ValueError if it is not a key. All but a CPU's start with their family's name."""
    first = key.partition("/")[0]
    return family(first if first in _family_names() else HOST).parse_machine(key)
