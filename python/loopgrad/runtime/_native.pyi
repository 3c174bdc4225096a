"""lib/Bindings/RuntimeModule.cpp and Links.cpp"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Port: TypeAlias = tuple[np.dtype[Any], Sequence[int] | None]
_Operand: TypeAlias = tuple[np.dtype[Any], int | None]
_Budget: TypeAlias = tuple[int, int, int, list[tuple[int, int, int, int, int]]]

SCRATCH_BYTES: int

def kept_bytes() -> int: ...
def release_kept() -> None: ...
def set_control_groups(folders: Sequence[bytes], /) -> None: ...
def machine_bytes() -> int: ...
def available_bytes() -> int: ...
def merge(target: Any, before: Any, after: Any, /) -> bool: ...
def call_native(
    name: str, data: Sequence[int], frame: NDArray[np.int64], threads: int, /
) -> str | None: ...

class Links:
    def add_native(
        self, check: int, is_output: bool, name: str, data: Sequence[int], /
    ) -> None: ...
    def add_callback(
        self,
        check: int,
        is_output: bool,
        function: Callable[..., Any],
        inputs: Sequence[_Operand],
        outs: Sequence[_Operand],
        scalars: Sequence[np.dtype[Any]],
        /,
    ) -> None: ...

class Function:
    def __init__(
        self,
        address: int,
        owner: object,
        arguments: Sequence[_Port],
        results: Sequence[_Port],
        explain: Callable[[int, list[int], str | None], NoReturn],
        threads: int,
        memory_limit: int,
        layouts: dict[int, Sequence[int | None]] = ...,
        links: Links = ...,
        /,
    ) -> None: ...
    @property
    def call(self) -> Callable[[list[Any]], list[Any]]: ...
    def observe(self, values: list[Any], /) -> tuple[list[Any], list[int], list[_Budget]]: ...
