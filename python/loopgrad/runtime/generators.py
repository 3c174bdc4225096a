"""The state of one of NumPy's random generators as an array, and passing it to compiled code.

lib/Foreign/BitGenerators.h has the layout. An *owner* is a `Generator`, a `RandomState`, a bit
generator or Python's own `Random`.
"""

from __future__ import annotations

import contextlib
import functools
import os
import random
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

ENGINES = ("PCG64", "PCG64DXSM", "SFC64", "Philox", "MT19937")
"""The classes of bit generators, in the order of lib/Foreign/BitGenerators.cpp."""

_HEADER = struct.Struct("<3QdQ")


def is_legacy(owner: Any) -> bool:
    return isinstance(owner, np.random.RandomState)


def bits_of(owner: Any) -> Any:
    """An owner's bit generator."""
    return owner._bit_generator if is_legacy(owner) else getattr(owner, "bit_generator", owner)


def engine_of(owner: Any) -> str:
    return "MT19937" if type(owner) is random.Random else type(bits_of(owner)).__name__


def read(owner: Any) -> NDArray[np.int64]:
    if type(owner) is random.Random:
        _, (*key, position), gauss = owner.getstate()
        header = _HEADER.pack(0, 0, gauss is not None, gauss or 0, position)
        return np.frombuffer(bytearray(header + np.array(key, np.uint32).tobytes()), np.int64)
    state = owner.get_state(legacy=False) if is_legacy(owner) else bits_of(owner).state
    own, get = state["state"], state.get
    if "inc" in own:
        words = (own["inc"] << 128 | own["state"]).to_bytes(32, "little")
    elif "counter" in own:
        words = b"".join((own["counter"], own["key"], state["buffer"]))
    else:
        words = own["key" if "pos" in own else "state"].tobytes()
    spare = get("has_uint32", 0), get("uinteger", 0), get("has_gauss", 0), get("gauss", 0)
    header = _HEADER.pack(*spare, own.get("pos", get("buffer_pos", 0)))
    return np.frombuffer(bytearray(header + words), np.int64)


def write(owner: Any, array: NDArray[np.int64]) -> None:
    bits, content = bits_of(owner), array.tobytes()
    engine, words = engine_of(owner), content[_HEADER.size :]
    has_half, half, has_gauss, gauss, position = _HEADER.unpack_from(content)
    if type(owner) is random.Random:
        key = np.frombuffer(words, np.uint32).tolist()
        owner.setstate((owner.VERSION, (*key, position), gauss if has_gauss else None))
        return
    state = {"bit_generator": engine, "has_uint32": has_half, "uinteger": half}
    if engine == "MT19937":  # NumPy reads the items of a list many times faster than an array's.
        state["state"] = {"key": np.frombuffer(words, np.uint32).tolist(), "pos": position}
    elif engine == "Philox":
        counter, key, block = np.split(np.frombuffer(words, np.uint64), [4, 6])
        state |= {
            "state": {"counter": counter, "key": key},
            "buffer": block,
            "buffer_pos": position,
        }
    elif engine == "SFC64":
        state["state"] = {"state": np.frombuffer(words, np.uint64)}
    else:
        increment, own = divmod(int.from_bytes(words, "little"), 2**128)
        state["state"] = {"state": own, "inc": increment}
    if is_legacy(owner):
        owner.set_state(state | {"has_gauss": has_gauss, "gauss": gauss})
    else:
        bits.state = state


@functools.cache
def entropy() -> Any:
    """The owner that stands for the operating system: each call gets a newly seeded state."""
    return np.random.default_rng()


class _Guard:
    """Calls that share a bit generator take turns, or they would draw the same numbers."""

    def __init__(self) -> None:
        self.lock, self.stores = threading.RLock(), 0


_guards: list[_Guard] = []
"""A bit generator's address chooses among these, since it has no room for one of its own."""


def _renew_guards() -> None:
    _guards[:] = [_Guard() for _ in range(251)]


_renew_guards()
os.register_at_fork(after_in_child=_renew_guards)


class State(np.ndarray[Any, Any]):
    """An owner's state, as an input that one call of compiled code updates."""

    owner: Any
    guard: int
    stores: int
    """How many calls had stored a state under its guard when it was read."""

    @staticmethod
    def of(owner: Any) -> NDArray[np.int64]:
        if (replay := _replay.get()) and not replay.is_recording and id(owner) in replay.starts:
            return replay.starts[id(owner)]
        guard = id(bits_of(owner)) % len(_guards)
        stores = _guards[guard].stores
        found = read(np.random.PCG64() if owner is entropy() else owner).view(State)
        found.owner, found.guard, found.stores = owner, guard, stores
        return found


class Replay:
    """Lets a later call draw what an earlier one drew, without advancing any owner."""

    def __init__(self) -> None:
        self.starts: dict[int, NDArray[np.int64]] = {}
        """The state that each owner had before the earlier call, by the owner's id."""
        self.is_recording = True

    def note(self, states: Sequence[NDArray[np.int64]]) -> None:
        for state in states:
            if isinstance(state, State):
                self.starts.setdefault(id(state.owner), np.array(state))

    @contextlib.contextmanager
    def _active(self, *, is_recording: bool) -> Iterator[None]:
        self.is_recording, token = is_recording, _replay.set(self)
        try:
            yield
        finally:
            _replay.reset(token)

    def recording(self) -> contextlib.AbstractContextManager[None]:
        """Make the earlier call in this."""
        return self._active(is_recording=True)

    def rewound(self) -> contextlib.AbstractContextManager[None]:
        """Collect the later call's inputs in this."""
        return self._active(is_recording=False)


_replay: ContextVar[Replay | None] = ContextVar("replay", default=None)


def advancing(
    run: Callable[[list[Any]], Any], numbers: Sequence[int]
) -> Callable[[list[Any]], Any]:
    """Wrap a call that updates the states at these positions, so that it advances their owners.

    A plain array there has no owner, as in a pullback. A call that raises advances none.
    """

    def call(inputs: list[Any]) -> Any:
        given, replay, shared = inputs.copy(), _replay.get(), []
        for k in numbers:
            if not isinstance(state := given[k], State):
                given[k] = state.copy()
            elif state.owner is not entropy():
                shared.append(state)
        with contextlib.ExitStack() as held:
            for guard in sorted([state.guard for state in shared]):
                held.enter_context(_guards[guard].lock)
            for state in shared:
                if state.stores != _guards[state.guard].stores:
                    state[...] = read(state.owner)
            if replay is not None:
                replay.note([given[k] for k in numbers])
            result = run(given)
            for state in shared:
                write(state.owner, state)
                _guards[state.guard].stores += 1
        return result

    return call
