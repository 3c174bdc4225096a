"""The state of one of NumPy's random generators as an array, and passing it to compiled code.

lib/Foreign/BitGenerators.h has the layout. An *owner* is a `Generator`, a `RandomState` or a bit
generator.
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

ENGINES = ("PCG64", "PCG64DXSM", "SFC64", "Philox", "MT19937")
"""The classes of bit generators, in the order of lib/Foreign/BitGenerators.cpp."""

_HEADER = 5
_MASK = 2**64 - 1


def is_legacy(owner: Any) -> bool:
    return isinstance(owner, np.random.RandomState)


def bits_of(owner: Any) -> Any:
    """An owner's bit generator."""
    return owner._bit_generator if is_legacy(owner) else getattr(owner, "bit_generator", owner)


def read(owner: Any) -> NDArray[np.int64]:
    state = owner.get_state(legacy=False) if is_legacy(owner) else bits_of(owner).state
    own = state["state"]
    if "inc" in own:
        words = [own["state"] & _MASK, own["state"] >> 64, own["inc"] & _MASK, own["inc"] >> 64]
    elif "pos" in own:
        words = own["key"].view(np.uint64)
    elif "counter" in own:
        words = [*own["counter"], *own["key"], *state["buffer"]]
    else:
        words = own["state"]
    found = np.zeros(_HEADER + len(words), np.uint64)
    found[:3] = [state.get(name, 0) for name in ("has_uint32", "uinteger", "has_gauss")]
    found.view(np.float64)[3] = state.get("gauss", 0)
    found[4], found[_HEADER:] = own.get("pos", state.get("buffer_pos", 0)), words
    return found.view(np.int64)


def write(owner: Any, array: NDArray[np.int64]) -> None:
    bits, unsigned = bits_of(owner), array.view(np.uint64)
    engine, words = type(bits).__name__, unsigned[_HEADER:]
    has_half, half, has_gauss, _, position = unsigned[:_HEADER].tolist()
    state = {"bit_generator": engine, "has_uint32": has_half, "uinteger": half}
    if engine == "MT19937":  # NumPy reads the items of a list many times faster.
        state["state"] = {"key": words.view(np.uint32).tolist(), "pos": position}
    elif engine == "Philox":
        state["state"] = {"counter": words[:4], "key": words[4:6]}
        state |= {"buffer": words[6:], "buffer_pos": position}
    elif engine == "SFC64":
        state["state"] = {"state": words}
    else:
        low, high, low_step, high_step = words.tolist()
        state["state"] = {"state": high << 64 | low, "inc": high_step << 64 | low_step}
    if is_legacy(owner):
        owner.set_state(state | {"has_gauss": has_gauss, "gauss": array.view(np.float64)[3]})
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
    """An owner's state at the start of a call, as an input of compiled code."""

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
        states = {k: inputs[k] for k in numbers if isinstance(inputs[k], State)}
        shared = {k: state for k, state in states.items() if state.owner is not entropy()}
        with contextlib.ExitStack() as held:
            for guard in sorted(state.guard for state in shared.values()):
                held.enter_context(_guards[guard].lock)
            for state in shared.values():
                if state.stores != _guards[state.guard].stores:
                    state[...] = read(state.owner)
            if (replay := _replay.get()) is not None:
                for state in states.values():
                    replay.starts.setdefault(id(state.owner), np.array(state))
            given = [np.array(x) if k in numbers else x for k, x in enumerate(inputs)]
            result = run(given)
            for k, state in shared.items():
                write(state.owner, given[k])
                _guards[state.guard].stores += 1
        return result

    return call
