"""The options of an imported model."""

from __future__ import annotations

import dataclasses
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from loopgrad.errors import FallbackWarning
from loopgrad.importers.routing import operator_name
from loopgrad.targets import registry

_SWITCH = "LOOPGRAD_DISABLE"


def is_disabled() -> bool:
    """It warns if so, since no fallback is silent."""
    is_set = os.environ.get(_SWITCH, "").strip().lower() not in ("", "0", "false", "no", "off")
    if is_set:
        message = f"{_SWITCH} is set, so the framework runs the whole model"
        warnings.warn(message, FallbackWarning, stacklevel=3)
    return is_set


@dataclass(frozen=True)
class Settings:
    target: str = "cpu"
    fallback: bool = True
    exclude: tuple[str, ...] = ()
    """Operators that go to the framework, although they have another route."""
    pack: bool = True
    """Whether weights are packed, or moved to the device, once and not in each call."""
    dynamic: bool = True
    """Whether one compile serves all values of the extents that the framework leaves open."""

    def changed(self, options: Mapping[str, Any] | None) -> Settings:
        """With a user's options."""
        known, given = [x.name for x in dataclasses.fields(self)], dict(options or {})
        for name, value in given.items():
            if name not in known:
                raise TypeError(f"there is no option {name!r}; there are {', '.join(known)}")
            if name == "target":
                given[name] = os.fspath(value)
                registry.resolve(given[name])
            elif name == "exclude":
                listed = value if isinstance(value, list | tuple | set | frozenset) else [value]
                given[name] = tuple(map(operator_name, listed))
            elif not isinstance(value, bool):
                raise TypeError(f"the option {name!r} must be True or False, not {value!r}")
        return dataclasses.replace(self, **given)
