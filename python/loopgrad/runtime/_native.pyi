"""lib/Bindings/RuntimeModule.cpp"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

_Port: TypeAlias = tuple[np.dtype[Any], Sequence[int] | None]
_Budget: TypeAlias = tuple[int, int, int, list[tuple[int, int, int, int, int]]]

SCRATCH_BYTES: int

def kept_bytes() -> int: ...
def release_kept() -> None: ...
def set_control_groups(folders: Sequence[bytes], /) -> None: ...
def machine_bytes() -> int: ...
def available_bytes() -> int: ...
def merge(target: Any, before: Any, after: Any, /) -> bool: ...

class Function:
    def __init__(
        self,
        address: int,
        owner: object,
        arguments: Sequence[_Port],
        results: Sequence[_Port],
        explain: Callable[[int, list[int]], NoReturn],
        threads: int,
        memory_limit: int,
        layouts: dict[int, Sequence[int | None]] = ...,
        /,
    ) -> None: ...
    def call(self, values: list[Any], /) -> list[Any]: ...
    def observe(self, values: list[Any], /) -> tuple[list[Any], list[int], list[_Budget]]: ...
