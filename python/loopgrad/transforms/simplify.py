"""The clean-up that runs between stages.

Upstream's canonicalizer is not used: it takes generics out of normal form, and knows nothing of
which tensors can be updated in place.
"""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import control, generic, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import Pass, option, run_upstream, structured_functions
from loopgrad.transforms.congruence import merge_congruent_values
from loopgrad.transforms.dead_code import remove_dead_code
from loopgrad.transforms.invariants import hoist_invariants


def _bypass_carries(op: ir.Operation) -> None:
    """Replace a loop-carried value or a branch's result by its source, if it has only one."""
    carries = control.carries(op)
    sources = [{source.operands[k] for source, k in carry.sources} for carry in carries]
    if op.name == "scf.while":
        # An argument that `scf.condition` forwards unchanged is not a new source of itself.
        inputs = {x.targets[0]: k for k, x in enumerate(carries) if len(x.targets) == 1}
        for carry, (passed,) in zip(carries[len(inputs) :], sources[len(inputs) :], strict=True):
            if passed in inputs:
                sources[inputs[passed]] -= set(carry.targets)
    for carry, found in zip(carries, sources, strict=True):
        if op.name == "scf.while" and len(carry.targets) == 2:
            end, number = carry.sources[0]
            passed_on = end.operands[number]
            if walk.block_of(passed_on) == walk.body(op):
                continue
            found = {passed_on}
        found -= set(carry.targets)
        if len(found) == 1:
            only = found.pop()
            for target in carry.targets:
                target.replace_all_uses_with(only)


def _fold_structure(b: Builder, op: ir.Operation) -> list[ir.Value] | None:
    """The results of a branch on a constant, or of a loop that runs at most once."""
    values = walk.operands(op)
    if op.name == "scf.if" and (known := b.known(values[0])) is not None:
        taken = walk.blocks(op)[not known :]
        return b.splice(taken[0]) if taken else []
    trips = control.static_trips(op)
    if trips == 1:
        return b.splice(walk.body(op), [values[0], *values[3:]])
    return values[3:] if trips == 0 else None


def _fold_read(b: Builder, op: ir.Operation) -> list[ir.Value] | None:
    """Forward the scalar of an earlier `tensor.insert` or fill to a `tensor.extract`."""
    source, *indices = walk.operands(op)
    last = walk.definer(source, "tensor.insert")
    while last is not None:
        scalar, source, *written = walk.operands(last)
        if b.index.equal(written, indices):
            return [scalar]
        if not any(b.index.decide("ne", x, y) for x, y in zip(written, indices, strict=True)):
            return None
        last = walk.definer(source, "tensor.insert")
    scalar = tensor.filler(b, source)
    return None if scalar is None else [scalar]


def _fold_slice(b: Builder, op: ir.Operation) -> list[ir.Value] | None:
    """Fold a slice of a filled tensor to a fill, looking through insertions into other parts."""
    source, window = op.operands[0], tensor.window_of(op)
    while (last := walk.definer(source, "tensor.insert_slice")) is not None:
        if not tensor.disjoint(b, window, tensor.window_of(last)):
            return None
        source = last.operands[1]
    if (scalar := tensor.filler(b, source)) is None:
        return None
    with b.before(op):
        return [generic.fill(b, scalar, tensor.window_extents(window))]


def _fold_extent(b: Builder, op: ir.Operation) -> list[ir.Value] | None:
    """Fold `tensor.dim` to the extent that the tensor was made with, so the tensor can be dead."""
    source, axis = op.operands[0], b.known(op.operands[1])
    maker = walk.definer(source)
    if axis is None or maker is None or maker.name not in tensor.SIZED:
        return None
    return [b.index.value(tensor.extents(b, source)[int(axis)])]


def _keep_endless_loop(b: Builder, end: ir.Operation, code: list[ir.Operation]) -> None:
    """Give a loop that never ends an effect. Without one, upstream's passes would remove it."""
    if not any(op.name in ("cf.assert", "device.check") for op in code):
        with b.before(end):
            b.op("cf.assert", [end.operands[0]], attributes={"msg": ir.StringAttr.get("endless")})


def _is_never_read(b: Builder, op: ir.Operation) -> bool:
    """Whether nothing reads the inserted slice, as in the gradient of a concatenation."""
    window = tensor.window_of(op)
    return all(
        user.name == "tensor.extract_slice" and tensor.disjoint(b, window, tensor.window_of(user))
        for user, _ in walk.uses(op.result)
    )


def _fold(b: Builder, code: list[ir.Operation], speculate: bool) -> None:
    insertions = []
    for op in code:
        name, found = op.name, None
        if name in control.STRUCTURED:
            _bypass_carries(op)
            for block in walk.blocks(op):
                _fold(b, walk.ops(block), speculate)
            _bypass_carries(op)
            with b.before(op):
                found = _fold_structure(b, op)
            if found is None and name in control.LOOPS:
                hoist_invariants(b, op, speculate=speculate)
        elif name == "tensor.extract":
            found = _fold_read(b, op)
        elif name == "tensor.extract_slice":
            found = _fold_slice(b, op)
        elif name == "tensor.insert" and len(op.operands) == 2:  # It has rank 0.
            with b.before(op):
                found = [generic.fill(b, op.operands[0], [])]
        elif name == "tensor.dim":
            found = _fold_extent(b, op)
        elif name == "scf.condition" and b.known(op.operands[0]):
            _keep_endless_loop(b, op, code)
        if found is not None:
            b.replace(op, found)
        elif name == "tensor.insert_slice":
            insertions.append(op)
    for op in reversed(insertions):
        if _is_never_read(b, op):
            b.replace(op, [op.operands[1]])


def simplify(function: ir.Operation, *, speculate: bool = False) -> None:
    remove_dead_code(function)
    code = walk.ops(walk.body(function))
    with Builder(walk.body(function), function.location) as b:
        _fold(b, code, speculate)
    run_upstream(function, "cse")
    while merge_congruent_values(walk.body(function)):
        run_upstream(function, "cse")
    remove_dead_code(function)


class Simplify(Pass):
    """Remove dead and repeated code, fold loops and branches, and hoist invariants.

    A value that a loop carries but nothing needs goes too, with all that computes it. One
    that a counted loop carries twice is carried once.
    """

    name = "simplify"
    speculate: int = option(0, "1 to hoist from loops that may not run; use it after derivatives")

    def run(self, module: ir.Operation) -> None:
        for function in structured_functions(module):
            simplify(function, speculate=bool(self.speculate))
