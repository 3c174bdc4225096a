"""The traced generators, and the foreign calls that draw from them."""

from __future__ import annotations

import random
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from mlir import ir

from loopgrad.dtypes import F64, DType
from loopgrad.errors import CompileError
from loopgrad.frontend.library.arguments import extents_of
from loopgrad.frontend.syntax.frames import Partial
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.storage import Stateful, Storage
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import asarray, new_array, wrap
from loopgrad.ir import tensor
from loopgrad.ir.diff import foreign
from loopgrad.ir.index import Index
from loopgrad.ir.types import is_tensor
from loopgrad.ops import elementwise, layout

RESOLVERS = "loopgrad.runtime.foreign.random"


def _shuffle(stream: Any, of_array: Any, x: Any, axis: Any = 0) -> None:
    """This is traced, since a library function would get only a copy of a list."""
    if isinstance(x, list) and axis == 0:
        x[:] = [x[k] for k in stream.permutation(len(x))]
    else:
        of_array(x, axis)


class Stream(Stateful):
    """A traced `Generator`, `RandomState`, bit generator or `random.Random`."""

    def __init__(self, kind: type, engine: str, storage: Storage, seeds: Any = None) -> None:
        """`seeds` is its `SeedSequence`, if the trace has made that."""
        super().__init__(storage)
        self._seeds = seeds
        self._kind, self._engine, self._shown = kind, engine, "a random generator"

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind

    def open_storage(self) -> Storage:
        if not current().is_open(self._storage.region):
            raise CompileError(
                "this random generator is used outside the transformed function that made it",
                "make it outside, and pass it in",
            )
        if not self._storage.birth and (runner := current().needs_seeds):
            raise CompileError(
                f"{runner} cannot use a random generator from outside, or one without a seed",
                "pass a seed, and make the generator from it with `np.random.default_rng(seed)`",
            )
        return self._storage

    def description(self) -> tuple[str, str]:
        return self._kind.__name__, self._engine

    def duplicate(self, *, deep: bool) -> Stream:
        if not deep and self._kind is np.random.Generator:
            return self
        if not deep:
            raise CompileError(
                "a shallow copy of this generator is not supported", "use `copy.deepcopy`"
            )
        storage = self.open_storage()
        return Stream(self._kind, self._engine, Storage(storage.read(), storage.element))

    def __getattr__(self, name: str) -> Any:
        if name == "bit_generator" and self._kind is np.random.Generator:
            return Stream(
                getattr(np.random, self._engine), self._engine, self._storage, self._seeds
            )
        if self._kind is random.Random:
            from loopgrad.frontend.library.random import python  # It imports this module.

            if name in python.METHODS:
                return Partial(getattr(python, name), (self,), {})
        if (function := getattr(self._kind, name)) not in FUNCTIONS:
            raise CompileError(
                f"{self._kind.__name__}.{name} is not supported in compiled code",
                "use it outside compiled code",
            )
        method = types.MethodType(function, self)
        return Partial(_shuffle, (self, method), {}) if name == "shuffle" else method


def is_legacy(stream: Stream) -> bool:
    return stream._kind is np.random.RandomState


def extents_for(size: Any, *parameters: Any) -> list[Index]:
    """The extents of a draw: `size`, or else those that the parameters broadcast to."""
    if size is not None:
        return extents_of(size)
    return elementwise.broadcast_extents(
        current().b, [[], *(asarray(x).extents for x in parameters)]
    )


def spread(parameter: Any, extents: Sequence[Index], element: DType = F64) -> Any:
    """A parameter as a scalar, or else with one element for each sample."""
    b, value = current().b, to_ir(parameter, element)
    if is_tensor(value) and asarray(parameter).ndim:
        return wrap(elementwise.broadcast_to(b, value, extents), element)
    return wrap(layout.reshape(b, value, []), element)


def _call(
    stream: Stream,
    name: str,
    resolver: str,
    config: Sequence[Any],
    inputs: Sequence[ir.Value],
    out: ir.Value,
) -> ir.Value:
    b, storage = current().b, stream.open_storage()
    refusal = (
        f"a sample of `{name}` has no derivative by this parameter\n"
        "wrap it in `lg.stop_gradient`; docs/random.md lists the parameters that have derivatives"
    )
    state, found = foreign.call(
        b,
        f"{RESOLVERS}:{resolver}",
        inputs,
        [storage.read(), out],
        config=[stream._engine, *config],
        refusal=refusal,
    )
    storage.write(state)
    return found


def _result(found: ir.Value, extents: Sequence[Index], element: DType) -> Any:
    value = layout.reshape(current().b, found, extents)
    return new_array(value, element) if extents else wrap(value, element)


def natively(
    stream: Stream,
    name: str,
    loop: str,
    sampler: str | None,
    parameters: Sequence[Any],
    extents: Sequence[Index],
    element: DType = F64,
) -> Any:
    """Draw with a loop of lib/Foreign/Random.cpp. With no extents, the result is a scalar."""
    b = current().b
    values = [to_ir(x) for x in parameters]
    flat = [layout.reshape(b, x, [b.index.product(tensor.extents(b, x))]) for x in values]
    out = tensor.empty(b, [b.index.product(extents)], element)
    return _result(_call(stream, name, "native", [loop, sampler], flat, out), extents, element)


def by_method(
    stream: Stream,
    name: str,
    parameters: Mapping[str, Any],
    extents: Sequence[Index],
    element: DType = F64,
    sample: Sequence[Index] = (),
    **options: Any,
) -> Any:
    """Draw with NumPy's method, which also checks the parameters. `sample` has one's extents."""
    out = tensor.empty(current().b, [*(extents or [1]), *sample], element)
    config = [is_legacy(stream), name, list(parameters), len(sample), options]
    found = _call(stream, name, "method", config, [*map(to_ir, parameters.values())], out)
    return _result(found, [*extents, *sample], element)


def finished(found: Any, size: Any) -> Any:
    """As NumPy gives it: one sample is a Python number, unless `size` is `()`."""
    if np.ndim(found):
        return found
    if size is not None:
        return asarray(found)
    return FUNCTIONS[float if found.dtype.kind == "f" else int](found)
