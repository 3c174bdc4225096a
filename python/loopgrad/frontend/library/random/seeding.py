"""Making generators: from a seed, from another generator, or from the operating system."""

from __future__ import annotations

import functools
import operator
import types
from typing import Any

import numpy as np
from mlir import ir

from loopgrad.dtypes import I64
from loopgrad.errors import CompileError
from loopgrad.frontend.library.building import run
from loopgrad.frontend.library.random import streams
from loopgrad.frontend.library.random.streams import Stream
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.conversions import constant_of, to_ir
from loopgrad.frontend.tracer.storage import Storage
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Traced, asarray
from loopgrad.ir import tensor
from loopgrad.ir.diff import foreign
from loopgrad.runtime import generators
from loopgrad.runtime.foreign.random import LEGACY, POOL, Key, seeded, state_size
from loopgrad.support import trees

_ENTROPY = generators.entropy()
_GLOBAL = np.random.mtrand._rand


# These two are traced, so that the generators are captured as any global is.
def _entropy() -> Any:
    return _ENTROPY.integers(0, 2**32, 4)


def _global() -> Any:
    return _GLOBAL


def entropy_from(seed: Any) -> Any:
    """A seed as a constant, or else as a traced array."""
    seed = run(_entropy) if seed is None else seed
    seed = trees.map_leaves(lambda x: x if (known := constant_of(x)) is None else known, seed)
    leaves = trees.leaves(seed)
    for leaf in leaves:
        is_numpy = isinstance(leaf, Traced | np.ndarray | np.generic)
        if not (leaf.dtype.kind in "biu" if is_numpy else isinstance(leaf, int | range)):
            raise CompileError(
                "a seed must be an integer, or a list or an array of integers",
                "make the generator outside compiled code, and pass it in",
            )
    return asarray(seed).copy() if any(isinstance(x, Traced) for x in leaves) else seed


def state_for(engine: str, entropy: Any, key: Key) -> ir.Value:
    """A newly seeded state."""
    b = current().b
    if not isinstance(entropy, Traced):
        try:
            return b.array(seeded(engine, entropy, key))
        except ValueError as error:
            current().fail(ValueError, str(error))
    state, config = tensor.empty(b, [state_size(engine)], I64), [engine, key, entropy.dtype.name]
    return foreign.call(b, f"{streams.RESOLVERS}:seed", [to_ir(entropy)], [state], config=config)[0]


class _Seeds:
    """A traced `SeedSequence`. Which child it spawns next must be known when compiling."""

    _shown = "a SeedSequence"

    def __init__(self, entropy: Any, key: tuple[int, ...] = ()) -> None:
        self.entropy, self.spawn_key = entropy, key
        self._region, self._spawned = current().innermost, 0

    def __getattr__(self, name: str) -> Any:
        if name != "spawn":
            raise AttributeError(f"`{name}` of a SeedSequence is not supported in compiled code")
        return types.MethodType(np.random.SeedSequence.spawn, self)


@provides(np.random.SeedSequence, fold=False)
def _seed_sequence(entropy: Any = None) -> _Seeds:
    return _Seeds(entropy_from(entropy))


@provides(np.random.SeedSequence.spawn)
def _children(self: _Seeds | None, n_children: Any) -> list[_Seeds]:
    if self is None or self._region is not current().innermost:
        raise CompileError(
            "only what the same function or loop body has made from a seed can spawn",
            "give each generator a seed of its own, as in `np.random.default_rng([seed, k])`",
        )
    numbers = range(self._spawned, self._spawned + operator.index(n_children))
    self._spawned += len(numbers)
    return [_Seeds(self.entropy, (*self.spawn_key, k)) for k in numbers]


@provides(np.random.Generator.spawn)
def _spawn(self: Stream, n_children: Any) -> list[Stream]:
    return [_generator(_bit_generator(self._engine, x)) for x in _children(self._seeds, n_children)]


def _bit_generator(engine: str, seed: Any = None) -> Stream:
    kind = getattr(np.random, engine)
    if getattr(seed, "real_class", None) is np.random.SeedSequence:  # It is from outside.
        pool = current().call(getattr, (seed, "pool"), {})
        return Stream(kind, engine, Storage(state_for(engine, pool, POOL), I64))
    seeds = seed if isinstance(seed, _Seeds) else _seed_sequence(seed)
    return Stream(
        kind, engine, Storage(state_for(engine, seeds.entropy, seeds.spawn_key), I64), seeds
    )


for _engine in generators.ENGINES:
    provides(getattr(np.random, _engine), fold=False)(functools.partial(_bit_generator, _engine))


@provides(np.random.Generator, fold=False)
def _generator(bit_generator: Any) -> Stream:
    if not (
        isinstance(bit_generator, Stream) and bit_generator._kind.__name__ in generators.ENGINES
    ):
        raise CompileError("a Generator needs a bit generator", "use `np.random.default_rng(seed)`")
    return Stream(
        np.random.Generator, bit_generator._engine, bit_generator._storage, bit_generator._seeds
    )


@provides(np.random.default_rng, fold=False)
def _default_rng(seed: Any = None) -> Any:
    if not isinstance(seed, Stream):
        return _generator(_bit_generator("PCG64", seed))
    if seed._kind is np.random.Generator:
        return seed
    return Stream(np.random.Generator, seed._engine, seed._storage, seed._seeds)


@provides(np.random.RandomState, fold=False)
def _random_state(seed: Any = None) -> Stream:
    storage = Storage(state_for("MT19937", entropy_from(seed), LEGACY), I64)
    return Stream(np.random.RandomState, "MT19937", storage)


@provides(np.random.RandomState.seed)
def _reseed(self: Stream, seed: Any = None) -> None:
    if self._engine != "MT19937":
        raise CompileError(
            f"a RandomState on {self._engine} cannot be seeded again in compiled code",
            "make a new generator with `np.random.default_rng(seed)`",
        )
    self.open_storage().write(state_for(self._engine, entropy_from(seed), LEGACY))


@provides(np.random.seed, fold=False)
def _seed(seed: Any = None) -> None:
    _reseed(run(_global), seed)


@provides(np.random.ranf, np.random.sample, fold=False)
def _ranf(size: Any = None) -> Any:
    return current().call(run(_global).random_sample, [size], {})
