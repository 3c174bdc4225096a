"""Making generators: from a seed, from another generator, or from the operating system."""

from __future__ import annotations

import functools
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
from loopgrad.runtime.foreign.random import seeded
from loopgrad.support import trees

_ENTROPY = generators.entropy()
_GLOBAL = np.random.mtrand._rand


# These two are traced, so that the generators are captured as any global is.
def _entropy() -> Any:
    return _ENTROPY.integers(0, 2**32, 4)


def _global() -> Any:
    return _GLOBAL


def _state(engine: str, seed: Any, *, is_legacy: bool = False) -> ir.Value:
    b = current().b
    seed = run(_entropy) if seed is None else seed
    seed = trees.map_leaves(lambda x: x if (known := constant_of(x)) is None else known, seed)
    leaves = trees.leaves(seed)
    if not all(
        isinstance(x, int | np.integer | np.ndarray | range | Traced) for x in leaves
    ) or any(x.dtype.kind not in "biu" for x in leaves if isinstance(x, np.ndarray | Traced)):
        raise CompileError(
            "a seed must be an integer, or a list or an array of integers",
            "make the generator outside compiled code, and pass it in",
        )
    if not any(isinstance(x, Traced) for x in leaves):
        try:
            return b.array(seeded(engine, is_legacy, seed))
        except ValueError as error:
            current().fail(ValueError, str(error))
    given = asarray(seed)
    state = tensor.empty(b, [len(seeded(engine, is_legacy, 0))], I64)
    config = [engine, is_legacy, given.dtype.name]
    return foreign.call(b, f"{streams.RESOLVERS}:seed", [to_ir(given)], [state], config=config)[0]


def _bit_generator(engine: str, seed: Any = None) -> Stream:
    return Stream(getattr(np.random, engine), engine, Storage(_state(engine, seed), I64))


for _engine in generators.ENGINES:
    provides(getattr(np.random, _engine), fold=False)(functools.partial(_bit_generator, _engine))


@provides(np.random.Generator, fold=False)
def _generator(bit_generator: Any) -> Stream:
    if not (
        isinstance(bit_generator, Stream) and bit_generator._kind.__name__ in generators.ENGINES
    ):
        raise CompileError("a Generator needs a bit generator", "use `np.random.default_rng(seed)`")
    return Stream(np.random.Generator, bit_generator._engine, bit_generator._storage)


@provides(np.random.default_rng, fold=False)
def _default_rng(seed: Any = None) -> Any:
    if not isinstance(seed, Stream):
        return _generator(_bit_generator("PCG64", seed))
    if seed._kind is np.random.Generator:
        return seed
    return Stream(np.random.Generator, seed._engine, seed._storage)


@provides(np.random.RandomState, fold=False)
def _random_state(seed: Any = None) -> Stream:
    storage = Storage(_state("MT19937", seed, is_legacy=True), I64)
    return Stream(np.random.RandomState, "MT19937", storage)


@provides(np.random.RandomState.seed)
def _reseed(self: Stream, seed: Any = None) -> None:
    if self._engine != "MT19937":
        raise CompileError(
            f"a RandomState on {self._engine} cannot be seeded again in compiled code",
            "make a new generator with `np.random.default_rng(seed)`",
        )
    streams.storage_of(self).write(_state(self._engine, seed, is_legacy=True))


@provides(np.random.seed, fold=False)
def _seed(seed: Any = None) -> None:
    _reseed(run(_global), seed)


@provides(np.random.ranf, np.random.sample, fold=False)
def _ranf(size: Any = None) -> Any:
    return current().call(run(_global).random_sample, [size], {})
