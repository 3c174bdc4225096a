"""The Linux control groups that limit this process, in version 1 or 2 of their interface."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")


def _lines(name: str) -> list[str]:
    try:
        return os.fsdecode((_PROCESS / name).read_bytes()).splitlines()
    except OSError:
        return []


def _unescaped(path: str) -> str:
    """mountinfo writes a space, among others, as an octal escape."""
    return os.fsdecode(os.fsencode(path).decode("unicode_escape").encode("latin-1"))


def folders(controller: str) -> list[Path]:
    """The folder of the process's own group and those of its ancestors, whose limits all hold."""
    groups = {}
    for line in _lines("cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    found: list[Path] = []
    for line in _lines("mountinfo"):
        fields = line.split(" ")
        kind, options = fields[-3], fields[-1].split(",")
        if kind not in groups or (kind == "cgroup" and controller not in options):
            continue
        # A container may see only a subtree, mounted from `root`.
        root, mount = map(_unescaped, fields[3:5])
        if groups[kind].is_relative_to(root):
            own = groups[kind].relative_to(root)
            found += [mount / Path(each) for each in (own, *own.parents)]
    return found


def cpu_quotas() -> list[float]:
    """How many cores' worth of time each group that has a quota may use."""
    found = []
    for folder in folders("cpu"):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):  # No quota is "max" in version 2.
                words = [word for name in files for word in (folder / name).read_text().split()]
                quota, period = map(int, words)
                if quota > 0:
                    found.append(quota / period)
    return found
