"""Frozen distributions, which are a distribution and its parameters."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from loopgrad.frontend.tracer.trace import current


def attribute(owner: Any, name: str) -> Any:
    """Read an attribute as the program would, so that one of an outside object is guarded."""
    return current().call(getattr, (owner, name), {})


class Frozen(NamedTuple):
    """One that compiled code makes. As a tuple, it can pass through loops and branches."""

    dist: Any
    args: tuple[Any, ...]
    named: tuple[tuple[str, Any], ...]

    @classmethod
    def of(cls, dist: Any, /, *args: Any, **kwargs: Any) -> Frozen:
        return cls(dist, args, tuple(kwargs.items()))

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        method = getattr(self.dist, name)
        if name == "rvs":  # Its own arguments come after the parameters.
            kwargs |= dict(zip(("size", "random_state"), args, strict=False))
            args = ()
        return current().call(method, (*args, *self.args), dict(self.named) | kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not callable(getattr(self.dist, name, None)):
            raise AttributeError(f"a frozen distribution's `{name}` is not supported")
        return functools.partial(self.call, name)
