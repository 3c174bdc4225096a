"""The pass that replaces `diff.fft` by calls of kernels."""

from __future__ import annotations

from collections.abc import Hashable

from mlir import ir

from loopgrad.ir import functions, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import fft, foreign, invoke
from loopgrad.ir.index import static
from loopgrad.ir.passes import InvalidIR, Pass, option, structured_functions
from loopgrad.ir.types import element_of, shape_of
from loopgrad.runtime.foreign.fft import RESOLVER

_NEEDS_LENGTH = (
    "on an accelerator, the length of a Fourier transform must be known when compiling",
    "give it a constant length with `n=` or `s=`, which pads with zeros",
)


def _define(op: ir.Operation, types: list[ir.Type]) -> ir.Operation:
    from loopgrad.transforms.fft import real  # Most programs have no transform.

    work = fft.parse(op)
    return functions.define(op, "fft", types, lambda b, parts: real.transform(b, work, parts))


def _call(b: Builder, op: ir.Operation, defined: dict[Hashable, ir.Operation]) -> list[ir.Value]:
    work, parts = fft.parse(op), walk.operands(op)
    given, wanted = tensor.extents(b, parts[0]), work.result_extents(b, parts[0])
    if 0 in static(wanted):
        return [tensor.empty(b, wanted, element_of(parts[0])) for _ in range(work.results)]
    outer, inner = b.index.product(given[: work.axis]), b.index.product(given[work.axis + 1 :])
    parts = [tensor.reshape(b, part, [outer, given[work.axis], inner]) for part in parts]
    if work.length is None:
        extents, element = [outer, given[work.axis], inner], element_of(parts[0])
        outs = [tensor.empty(b, extents, element) for _ in range(work.results)]
        config = element.name, work.inputs, work.results
        found = foreign.call(b, RESOLVER, parts, outs, config=config)
        b.extents.update((part, extents) for part in found)
        return [
            tensor.cast(b, tensor.reshape(b, part, wanted), shape_of(op.results[0]))
            for part in found
        ]
    key = work._replace(axis=1), parts[0].type
    if key not in defined:
        defined[key] = _define(op, walk.types(parts))
    return [tensor.reshape(b, part, wanted) for part in invoke.emit(b, defined[key], parts, 0)]


class ExpandFft(Pass):
    """Replace each `diff.fft` by a call of a function of `sched.kernel` ops. Run it after `--fuse`.

    Transforms of one kind and shape share their function, in both directions. Each kernel is one
    pass of Stockham's algorithm over all columns. Large primes take Bluestein's algorithm. A length
    that is known only at run time becomes a call of the runtime's own transform.
    """

    name = "expand-fft"
    native: bool = option(True, "Whether the target can call the runtime without copying arrays")

    def run(self, module: ir.Operation) -> None:
        defined: dict[Hashable, ir.Operation] = {}
        for function in structured_functions(module):
            if found := walk.find(walk.body(function), fft.NAME):
                with Builder(walk.body(function), function.location) as b:
                    for op in found:
                        if not self.native and fft.parse(op).length is None:
                            raise InvalidIR(op, *_NEEDS_LENGTH)
                        with b.before(op):
                            b.replace(op, _call(b, op, defined))
