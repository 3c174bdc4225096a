"""Seeding and drawing. Each function is pure: it takes a generator's state and gives the next."""

from __future__ import annotations

import ctypes
import functools
import random
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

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


Key = Sequence[int] | str
"""How a seed is used: as the entropy of a `SeedSequence` with this spawn key, or in a named way."""
LEGACY = "legacy"
"""As `RandomState` uses it."""
POOL = "pool"
"""As the mixed entropy of a `SeedSequence`."""


def seeded(engine: str, entropy: Any, key: Key) -> NDArray[np.int64]:
    """A new state."""
    if key == LEGACY:
        return generators.read(np.random.RandomState(entropy))
    if isinstance(key, str):
        sequence = np.random.SeedSequence(0, pool_size=len(entropy))
        sequence.pool[:] = entropy
    else:
        sequence = np.random.SeedSequence(entropy, spawn_key=key)
    return generators.read(getattr(np.random, engine)(sequence))


def state_size(engine: str) -> int:
    return len(seeded(engine, 0, ()))


def seed(engine: str, key: Key, dtype: str) -> Callable[..., Any]:
    def make(entropy: Any, state: Any) -> tuple[()]:
        state[...] = seeded(engine, np.asarray(entropy).view(dtype).tolist(), key)
        return ()

    return make


class _NoSeeds(np.random.bit_generator.ISeedSequence):
    """For a bit generator whose state is set afterwards. NumPy refuses to spawn from it."""

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> NDArray[Any]:
        return np.ones(n_words, dtype)


class Owners:
    """The generators that a call's result has for one state: the caller's own, or new ones."""

    def __init__(self, state: Any, engine: str) -> None:
        self._state, self._made = state, {}
        if isinstance(state, generators.State):
            self._bits = generators.bits_of(state.owner)
            self._made[type(state.owner).__name__] = state.owner
        else:
            self._bits = getattr(np.random, engine)(_NoSeeds())
            generators.write(self._bits, np.asarray(state))
        self._made[engine] = self._bits

    def of_kind(self, kind: str) -> Any:
        if kind == "Random" and kind not in self._made:
            generators.write(self._made.setdefault(kind, random.Random(0)), np.asarray(self._state))
        if kind not in self._made:
            self._made[kind] = getattr(np.random, kind)(self._bits)
            if kind == "RandomState":
                generators.write(self._made[kind], np.asarray(self._state))
        return self._made[kind]
