"""The pass that replaces `diff.fft` by calls of kernels."""

from __future__ import annotations

from collections.abc import Hashable

from mlir import ir

from loopgrad.ir import functions, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import fft, invoke
from loopgrad.ir.index import static
from loopgrad.ir.passes import Pass, structured_functions
from loopgrad.ir.types import element_of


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
    key = work._replace(axis=1), parts[0].type
    if key not in defined:
        defined[key] = _define(op, walk.types(parts))
    return [tensor.reshape(b, part, wanted) for part in invoke.emit(b, defined[key], parts, 0)]


class ExpandFft(Pass):
    """Replace each `diff.fft` by a call of a function of `sched.kernel` ops. Run it after `--fuse`.

    Transforms of one kind and shape share their function, in both directions. Each kernel is one
    pass of Stockham's algorithm over all columns. Large primes take Bluestein's algorithm.
    """

    name = "expand-fft"

    def run(self, module: ir.Operation) -> None:
        defined: dict[Hashable, ir.Operation] = {}
        for function in structured_functions(module):
            if found := walk.find(walk.body(function), fft.NAME):
                with Builder(walk.body(function), function.location) as b:
                    for op in found:
                        with b.before(op):
                            b.replace(op, _call(b, op, defined))
