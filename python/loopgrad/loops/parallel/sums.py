"""The private copies of what a loop reduces into, and how the chunks' copies are joined."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from mlir import ir

from loopgrad.ir import affine, control, generic, tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of, is_tensor
from loopgrad.loops.dependence import partials
from loopgrad.loops.dependence.partials import Role

Values = list[ir.Value]


def _row(b: Builder, like: ir.Value, chunk: Index) -> tensor.Window:
    return tensor.Range(chunk), *tensor.whole(tensor.extents(b, like))


def _differ(b: Builder, new: ir.Value, old: ir.Value) -> ir.Value:
    """Whether two scalars differ, as 0.0 and -0.0 do."""
    differ = b.compare("ne", new, old)
    if not element_of(new).is_float:
        return differ
    one = b.like(1.0, new)
    signs = (b.value("math.copysign", [one, x]) for x in (new, old))
    return b.either(differ, b.compare("ne", *signs))


class PrivateSums:
    """Each chunk reduces into values of its own, and leaves them in its row of a stack for each.

    The methods take and give lists like the loop's carried values. A disjoint one passes through.
    """

    def __init__(self, b: Builder, roles: Sequence[Role], inits: Sequence[ir.Value]) -> None:
        self._b, self._roles, self._inits = b, roles, inits
        self._private = [k for k, role in enumerate(roles) if role.kind != "disjoint"]

    def _start(self, k: int) -> ir.Value:
        b, init = self._b, self._inits[k]
        scalar = partials.start(b, self._roles[k], init)
        return generic.fill(b, scalar, tensor.extents(b, init)) if is_tensor(init) else scalar

    def stacks(self, count: Index) -> Values:
        """What the loop over this many chunks starts from."""
        b, found = self._b, list(self._inits)
        for k in self._private:
            init = self._inits[k]
            # A stack of scalars is small, and with a static extent it needs no allocation.
            rows = count if is_tensor(init) else b.index.range(count)[1]
            found[k] = tensor.empty(b, [rows, *tensor.extents(b, init)], element_of(init))
        return found

    def starts(self, carried: Values) -> Values:
        """What a chunk's own loop starts from."""
        return [self._start(k) if k in self._private else x for k, x in enumerate(carried)]

    def store(self, chunk: Index, results: Values, carried: Values) -> Values:
        b, found = self._b, list(results)
        for k in self._private:
            if is_tensor(results[k]):
                window = _row(b, self._inits[k], chunk)
                found[k] = tensor.insert_slice(b, results[k], carried[k], window)
            else:
                found[k] = tensor.insert(b, results[k], carried[k], [chunk])
        return found

    def _join_row(self, chunk: Index, totals: Values, stacks: Values) -> Values:
        b, rights = self._b, list(totals)
        roles = [
            Role("disjoint") if is_tensor(x) else role
            for x, role in zip(totals, self._roles, strict=True)
        ]
        for k in self._private:
            if not is_tensor(totals[k]):
                rights[k] = tensor.extract(b, stacks[k], [chunk])
        joined = partials.combine(b, roles, totals, rights)
        for k in self._private:
            if is_tensor(totals[k]):
                row = tensor.extract_slice(b, stacks[k], _row(b, self._inits[k], chunk))
                joined[k] = self._join_tensors(k, totals[k], row)
        return joined

    def _join_tensors(self, k: int, left: ir.Value, right: ir.Value) -> ir.Value:
        b, extents = self._b, tensor.extents(self._b, self._inits[k])
        inputs = [(x, affine.identity(len(extents))) for x in (left, right)]
        kind = self._roles[k].kind
        return generic.emit(
            b, generic.Generic(extents, inputs, lambda x, _: generic.combine(b, kind, *x))
        )

    def _insert_changes(self, k: int, part: ir.Value) -> ir.Value:
        """Combine `part` into an initial value, and insert only the elements that change."""
        b, init = self._b, self._inits[k]

        def step(point: list[Index], carried: Values) -> Values:
            old, term = (tensor.extract(b, x, point) for x in (carried[0], part))
            new = generic.combine(b, self._roles[k].kind, old, term)
            changes = _differ(b, new, old)
            return control.branch(
                b, changes, lambda: [tensor.insert(b, new, carried[0], point)], lambda: carried
            )

        return generic.over_points(b, tensor.extents(b, init), [init], step)[0]

    def join(self, count: Index, stacks: Values, in_arguments: Collection[int]) -> Values:
        """The loop's results. The rows are combined in order.

        The values numbered in `in_arguments` are in the caller's memory, where only the elements
        that the program changes may be written.
        """
        b, private, found = self._b, self._private, list(stacks)
        if not private:
            return found

        def step(chunk: ir.Value, carried: Values) -> Values:
            given = dict(zip(private, carried, strict=True))
            totals = [given.get(k, x) for k, x in enumerate(stacks)]
            joined = self._join_row(chunk, totals, stacks)
            return [joined[k] for k in private]

        firsts = [self._start(k) if k in in_arguments else self._inits[k] for k in private]
        for k, total in zip(private, control.loop(b, (0, count, 1), firsts, step), strict=True):
            found[k] = self._insert_changes(k, total) if k in in_arguments else total
        return found
