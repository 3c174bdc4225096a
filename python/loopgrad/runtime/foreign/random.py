"""Seeding and drawing. Each function is pure: it takes a generator's state and gives the next."""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad.errors import Error
from loopgrad.runtime import generators
from loopgrad.runtime.foreign import Native


@functools.cache
def _address(symbol: str) -> int:
    """NumPy exports its samplers from the module of `Generator`, for use through CFFI."""
    try:
        function = ctypes.CDLL(np.random._generator.__file__)[symbol]
    except (AttributeError, OSError) as error:
        raise Error(f"this build of NumPy does not export `{symbol}`: {error}") from None
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def native(engine: str, loop: str, sampler: str | None) -> Native:
    """A loop of lib/Foreign/Random.cpp, around one of NumPy's samplers."""
    address = _address(f"random_{sampler}") if sampler else 0
    return Native(f"random.{loop}", [generators.ENGINES.index(engine), address])


def method(
    engine: str, is_legacy: bool, name: str, keywords: list[str], axes: int, options: dict[str, Any]
) -> Callable[..., Any]:
    """Any method that has a `size`, by way of Python. One sample has the result's last `axes`."""
    bits, lock = getattr(np.random, engine)(0), threading.Lock()
    owner = np.random.RandomState(bits) if is_legacy else np.random.Generator(bits)

    def draw(*given: Any) -> tuple[()]:
        *parameters, state, out = given
        arguments = dict(zip(keywords, parameters, strict=True))
        with lock:
            generators.write(owner, state)
            found = getattr(owner, name)(**arguments, size=out.shape[: out.ndim - axes], **options)
            state[...] = generators.read(owner)
        np.copyto(out, found, "unsafe")
        return ()

    return draw


def seeded(engine: str, is_legacy: bool, seed: Any) -> Any:
    """A new state. `RandomState` has a way of its own to seed the Mersenne Twister."""
    return generators.read(
        (np.random.RandomState if is_legacy else getattr(np.random, engine))(seed)
    )


def seed(engine: str, is_legacy: bool, dtype: str) -> Callable[..., Any]:
    def make(given: Any, state: Any) -> tuple[()]:
        state[...] = seeded(engine, is_legacy, np.asarray(given).view(dtype).tolist())
        return ()

    return make
