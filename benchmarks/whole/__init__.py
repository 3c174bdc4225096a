"""The programs of the suite `whole_programs`. Each module has some in a dict `PROGRAMS`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Program = Callable[[], tuple[Callable[..., Any], tuple[Any, ...]]]
"""Makes a function, such as a gradient, and its arguments."""
