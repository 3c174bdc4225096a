"""Bufferizing the operations that have no control flow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from mlir import ir

from loopgrad.ir import affine, memref, tensor, traits, walk
from loopgrad.ir.builder import Builder, remap
from loopgrad.ir.diff import foreign
from loopgrad.ir.index import Index, mixed, static
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.sched import journal, kernel
from loopgrad.ir.types import (
    describe,
    element_of,
    info,
    integers_attr,
    is_tensor,
    marked,
    shape_of,
    tape_entry,
    tape_type,
)
from loopgrad.memory import buffers
from loopgrad.memory.buffers import Buffer, View
from loopgrad.memory.scope import Scope

if TYPE_CHECKING:
    from loopgrad.memory.symbols import Symbols

_Read = tuple[View, affine.Access | None]
"""What a kernel touches, and with which access. None stands for any element at any time."""


def buffer_type(type_: ir.Type) -> ir.Type:
    described = describe(type_)
    if described.kind == "tape":
        return tape_type(buffer_type(tape_entry(type_)))
    return (
        memref.dense_type(described.shape, described.element)
        if described.kind == "tensor"
        else type_
    )


def borrowed(b: Builder, memory: ir.Value) -> View:
    return buffers.whole_view(Buffer(memory, on_heap=False), memref.extents_of(b, memory))


class ArrayOps:
    """Emits the new function's code. `scalars` maps old values that are not tensors to new ones."""

    scope: Scope
    symbols: Symbols | None = None

    def __init__(self, b: Builder, module: ir.Operation) -> None:
        self.b, self.module = b, module
        self.scalars: dict[ir.Value, ir.Value] = {}
        self.versions: dict[ir.Value, View] = {}
        """The successive values of each array that has a fixed buffer, and that buffer."""
        self._handlers = {
            "arith.constant": self._constant,
            "tensor.empty": self._empty,
            "tensor.dim": self._dim,
            "tensor.extract": self._extract,
            "tensor.insert": self._insert,
            "tensor.extract_slice": self._extract_slice,
            "tensor.insert_slice": self._insert_slice,
            **dict.fromkeys(tensor.RESHAPES, self._reshape),
            "sched.kernel": self._kernel,
            "diff.tape": self._tape,
            "diff.push": self._push,
            "diff.pop": self._pop,
            "diff.trim": self._trim,
            "diff.save": self._push,
            "diff.restore": self._restore,
            foreign.NAME: self._foreign,
        }

    def convert(self, op: ir.Operation) -> None:
        self._handlers.get(op.name, self._scalar)(op)

    def index(self, value: Index) -> Index:
        if isinstance(value, int):
            return value
        new = self.scalars[value]
        return new if self.symbols is None else self.symbols.index(value, new)

    def whole(self, value: ir.Value, buffer: Buffer, memory: ir.Value = None) -> View:
        """The view of a tensor that fills a buffer."""
        extents = memref.extents_of(self.b, buffer.memory if memory is None else memory)
        extents = extents if self.symbols is None else self.symbols.extents(value, extents)
        return buffers.whole_view(buffer, extents, memory)

    def _window(self, op: ir.Operation) -> tensor.Window:
        return tuple(
            tensor.Range(*(None if n is None else self.index(n) for n in part))
            for part in tensor.window_of(op)
        )

    def readable(self, value: ir.Value) -> View:
        """A tensor's view, with memory even if it has no content."""
        view = self.scope.view(value)
        return self.scope.allocate(view) if view.buffer is None else view

    def _scalar(self, op: ir.Operation) -> None:
        values = *walk.operands(op), *walk.results(op)
        if len(op.regions) or any(map(is_tensor, values)):
            raise InvalidIR(op, f"'{op.name}' cannot be bufferized: run --fuse first")
        if not len(op.results) or op.results[0] not in self.scalars:
            self.b.clone(op, self.scalars)

    def _constant(self, op: ir.Operation) -> None:
        b, value = self.b, op.result
        if not is_tensor(value):
            self.scalars[value] = b.constant(op.attributes["value"].value, value.type)
            return
        type_, name = buffer_type(value.type), f"constant.{len(walk.body(self.module).operations)}"
        attributes = {
            "sym_name": ir.StringAttr.get(name),
            "sym_visibility": ir.StringAttr.get("private"),
            "type": ir.TypeAttr.get(type_),
            "initial_value": op.attributes["value"],
            "constant": ir.UnitAttr.get(),
        }
        with b.at(ir.InsertionPoint.at_block_begin(walk.body(self.module))):
            b.op("memref.global", attributes=attributes)
        memory = b.value("memref.get_global", [], type_, {"name": ir.FlatSymbolRefAttr.get(name)})
        self.scope.bind(value, borrowed(b, memory))

    def _empty(self, op: ir.Operation) -> None:
        if op.result not in self.scope.views:
            extents = mixed(shape_of(op.result), map(self.index, walk.operands(op)))
            self.scope.bind(op.result, View(extents, element_of(op.result)))

    def _dim(self, op: ir.Operation) -> None:
        axis = walk.constant(op.operands[1])
        if axis is None:
            raise InvalidIR(op, "the axis must be a constant")
        size = self.scope.view(op.operands[0]).extents[int(axis)]
        self.scalars[op.result] = self.b.index.value(size)

    def _extract(self, op: ir.Operation) -> None:
        source, *indices = walk.operands(op)
        memory = self.readable(source).memory
        self.scalars[op.result] = memref.load(self.b, memory, [self.scalars[i] for i in indices])

    def _extract_slice(self, op: ir.Operation) -> None:
        view = buffers.slice_of(self.b, self.scope.view(op.operands[0]), self._window(op))
        self.scope.bind(op.result, view)

    def _reshape(self, op: ir.Operation) -> None:
        if op.result in self.versions:
            return self.scope.bind(op.result, self.versions[op.result])
        b, view, shape = self.b, self.scope.view(op.operands[0]), shape_of(op.result)
        attributes = {name: op.attributes[name] for name in op.attributes}
        sizes = [self.scalars[size] for size in walk.operands(op)[1:]]
        if op.name == "tensor.expand_shape":
            extents = mixed(shape, sizes)
            attributes["static_output_shape"] = integers_attr(marked(extents))
        else:
            found = view.extents
            if op.name == "tensor.collapse_shape":
                found = [b.index.product(found[k] for k in group) for group in tensor.groups_of(op)]
            extents = [
                b.index.value(x) if n is None else n for n, x in zip(shape, found, strict=True)
            ]
        if view.buffer is None:
            self.scope.bind(op.result, View(extents, view.element))
        elif not view.is_whole and memref.is_dense(view.memory.type):
            memory = memref.restride(b, view.memory, 0, extents, memref.row_major(b, extents))
            self.scope.bind(op.result, replace(view, extents=extents, memory=memory, exact=False))
        else:
            view = view if view.is_contiguous else self.scope.duplicate(view)
            name, type_ = op.name.replace("tensor", "memref"), buffer_type(op.result.type)
            memory = b.value(name, [view.memory, *sizes], type_, attributes)
            assert view.buffer is not None
            self.scope.bind(op.result, buffers.whole_view(view.buffer, extents, memory))

    # Writes.

    def _overwritten_next(self, part: View) -> list[ir.Value]:
        """The live tensors whose only remaining use is an insertion into exactly this part."""
        scope, found = self.scope, []
        if part.buffer is None or part.buffer not in scope.aliases or part.window is None:
            return []
        for value in scope.live_aliases(part.buffer):
            view, readers = scope.views[value], scope.later_readers(value)
            op = scope.code[readers[0]]
            if len(readers) == 1 and op.name == "tensor.insert_slice" and op.operands[1] == value:
                if view.is_whole and view.base == part.base and self._is_ready(op):
                    if tensor.same_window(self.b, self._window(op), part.window):
                        found.append(value)
        return found

    def _part_of(self, view: View, window: tensor.Window) -> View:
        """A window of a whole view, for comparing with others. It emits nothing."""
        is_all = tensor.same_window(self.b, window, tensor.whole(view.extents))
        return view if is_all else replace(view, window=window, memory=None)

    def _prepare_fixed(
        self, view: View, window: tensor.Window, ignored: Sequence[ir.Value] = ()
    ) -> View:
        """Before a write to a fixed buffer: copy out live views, and journal an argument."""
        self.scope.evict(self._part_of(view, window), ignored=ignored)
        if view.buffer is None or not view.buffer.is_argument:
            return view
        axes = [journal.Positions(x.start, 1 if x.size is None else x.size, x.step) for x in window]
        journal.emit(self.b, view.memory, axes, is_checked=True)
        return view

    def _writable(self, op: ir.Operation, window: tensor.Window) -> View:
        """A view with the content of an insertion's target, in which it may write its window."""
        if op.result in self.versions:
            return self._prepare_fixed(self.versions[op.result], window)
        value = op.operands[1]
        scope, view = self.scope, self.scope.view(value)
        part = replace(view, window=window) if view.is_whole else view
        if scope.is_live(value) or not scope.try_evict(
            part, view.size, self._overwritten_next(view)
        ):
            return scope.duplicate(view)
        return view

    def _insert(self, op: ir.Operation) -> None:
        scalar, _, *indices = walk.operands(op)
        place = [self.scalars[index] for index in indices]
        view = self._writable(op, tuple(map(tensor.Range, place)))
        memref.store(self.b, self.scalars[scalar], view.memory, place)
        self.scope.bind(op.result, view)

    def _insert_slice(self, op: ir.Operation) -> None:
        b, scope, window = self.b, self.scope, self._window(op)
        source, view = scope.view(op.operands[0]), scope.view(op.operands[1])
        view = self.versions.get(op.result, view)
        placed = view.is_whole and buffers.coincide(b, source, self._part_of(view, window))
        if source.buffer is not None and not placed:
            view = self._writable(op, window)
            part = buffers.slice_of(b, view, window)
            buffers.copy(
                b, scope.duplicate(source) if buffers.overlap(b, source, part) else source, part
            )
        scope.bind(op.result, view)

    # Kernels.

    def _is_ready(self, op: ir.Operation) -> bool:
        """Whether an op's scalar operands are available. Emits safe arithmetic early for that."""
        for value in walk.operands(op):
            if not is_tensor(value) and value not in self.scalars:
                maker = walk.definer(value)
                if maker is None or not traits.is_speculatable_arithmetic(maker.name):
                    return False
                if not self._is_ready(maker):
                    return False
                self.convert(maker)
        return True

    def _is_safe_output(self, target: View, access: affine.Access, reads: list[_Read]) -> bool:
        """Whether a kernel can write to `target`: an input that overlaps it must match exactly."""
        b = self.b
        return all(
            not buffers.overlap(b, view, target)
            or (how == access and buffers.coincide(b, view, target))
            for view, how in reads
        )

    def _destination(self, result: ir.Value) -> tuple[ir.Operation, ir.Value] | None:
        """The op that is about to insert a result, and the tensor that it goes into.

        Earlier insertions into other parts of it are looked through.
        """
        scope = self.scope
        later = scope.later_readers(result)
        position = next((k for k in later if scope.code[k].name == "tensor.insert_slice"), None)
        if position is None:
            return None
        op, between = scope.code[position], scope.code[scope.position : position]
        # A window that is not constant is in range only once the checks in front of it have run.
        certain = len(op.operands) == 2 and info(op.result).is_static
        unchecked = not certain and any(map(traits.may_raise, between))
        if op.operands[0] != result or unchecked or not self._is_ready(op):
            return None
        window, target = self._window(op), op.operands[1]
        while scope.find(target) is None:
            maker = target.owner.operation
            inserts = maker.name == "tensor.insert_slice" and len(scope.readers[target]) == 1
            if not ((inserts or maker.name == "tensor.empty") and self._is_ready(maker)):
                return None
            if not inserts:
                self._empty(maker)
            elif tensor.disjoint(self.b, self._window(maker), window):
                target = maker.operands[1]
            else:
                return None
        return (op, target) if len(scope.later_readers(target)) == 1 else None

    def _in_destination(
        self, result: ir.Value, access: affine.Access, reads: list[_Read]
    ) -> View | None:
        b, scope = self.b, self.scope
        found = self._destination(result)
        if found is None:
            return None
        op, target = found
        view, window = scope.view(target), self._window(op)
        if op.result in self.versions:
            view = self.versions[op.result]
            part = self._part_of(view, window)
            if not self._is_safe_output(part, access, reads):
                return None
            self._prepare_fixed(view, window, [target])
            return view if part is view else buffers.slice_of(b, view, window)
        if view.buffer not in scope.aliases:  # The insertion would copy it anyway.
            view = scope.duplicate(view)
            scope.bind(target, view)
        if not view.is_whole:
            return None
        part = replace(view, window=window, memory=None)
        if self._is_safe_output(part, access, reads) and scope.try_evict(part, view.size, [target]):
            return buffers.slice_of(b, view, window)
        return None

    def _in_input(self, like: View, access: affine.Access, reads: list[_Read]) -> View | None:
        """An input that dies here, and whose buffer the output can take over."""
        scope, type_ = self.scope, memref.dense_type(static(like.extents), like.element)
        for view, how in reads:
            if how == access and view.is_whole and view.memory.type == type_:
                if view.buffer in scope.aliases and not scope.live_aliases(view.buffer):
                    same = self.b.index.equal(view.extents, like.extents)
                    if same and self._is_safe_output(view, access, reads):
                        return view
        return None

    def _kernel(self, op: ir.Operation) -> None:
        b, scope, work = self.b, self.scope, kernel.parse(op)
        extents = [self.index(n) for n in work.extents]
        units = affine.without_units(extents)
        tensors = [x for x in walk.reads(op) if is_tensor(x)]
        views = {value: self.readable(value) for value in tensors}
        reads: list[_Read] = [
            (views[x], affine.compose(how, units)) for x, how in work.inputs if x in views
        ]
        reads += [(views[x], None) for x in walk.free_values([work.block]) if x in views]
        outputs = []
        for result, (_, access) in zip(walk.results(op), work.outputs, strict=True):
            sizes = [
                b.index.value(extents[expr.plain or 0]) if n is None else n
                for n, expr in zip(shape_of(result), access, strict=True)
            ]
            like, how = View(sizes, element_of(result)), affine.compose(access, units)
            view = self._in_destination(result, how, reads) or self._in_input(like, how, reads)
            view = view or scope.allocate(like)
            scope.bind(result, view)
            reads.append((view, None))
            outputs.append((view.memory, access))

        memories = {value: view.memory for value, view in views.items()}
        for inner in walk.ops(work.block):
            remap(inner, self.scalars)
            if inner.name == "tensor.extract":
                source, *indices = walk.operands(inner)
                with b.before(inner):
                    b.replace(inner, [memref.load(b, memories[source], indices)])
        inputs = [
            (memories[x] if x in memories else self.scalars[x], how) for x, how in work.inputs
        ]
        kernel.emit(b, replace(work, extents=extents, inputs=inputs, outputs=outputs))

    # Foreign calls.

    def _dense(self, value: ir.Value) -> View:
        view = self.readable(value)
        return view if memref.is_dense(view.memory.type) else self.scope.duplicate(view)

    def _overwritable(self, value: ir.Value, others: Sequence[View]) -> View:
        """A buffer with a tensor's content, that no live tensor and none of `others` is in."""
        scope, view = self.scope, self.scope.view(value)
        is_free = view.is_contiguous and all(view.buffer is not x.buffer for x in others)
        if is_free and not scope.is_live(value) and scope.try_evict(view, view.size):
            return view
        return scope.duplicate(view)

    def _foreign(self, op: ir.Operation) -> None:
        (inputs, outs), scalars = foreign.operands(op), foreign.scalar_results(op)
        views = {value: self._dense(value) for value in inputs if is_tensor(value)}
        given = [views[x].memory if x in views else self.scalars[x] for x in inputs]
        written: list[View] = []
        for value in outs:
            written.append(self._overwritable(value, [*views.values(), *written]))
        attributes = {name: op.attributes[name] for name in op.attributes}
        given += [view.memory for view in written]
        made = self.b.op(op.name, given, walk.types(scalars), attributes)
        self.scalars.update(zip(scalars, walk.results(made), strict=True))
        for result, view in zip(walk.results(op), written, strict=False):
            self.scope.bind(result, view)

    # Tapes and checkpoints.

    def _tape(self, op: ir.Operation) -> None:
        self.scalars[op.result] = self.b.value("diff.tape", [], buffer_type(op.result.type))

    def _push(self, op: ir.Operation) -> None:
        values = walk.operands(op)
        given = [self._dense(x).memory if is_tensor(x) else self.scalars[x] for x in values]
        made = self.b.op(op.name, given, [given[0].type] * len(op.results))
        self.scalars.update(zip(walk.results(op), walk.results(made), strict=True))

    def _trim(self, op: ir.Operation) -> None:
        self.scalars[op.result] = self.b.value(op.name, [self.scalars[op.operands[0]]])

    def _restore(self, op: ir.Operation) -> None:
        """Copy a restored array at once, since the runtime may move or free its checkpoint."""
        found = self.b.value(op.name, [self.scalars[op.operands[0]]], buffer_type(op.result.type))
        if is_tensor(op.result):
            self.scope.bind(op.result, self.scope.duplicate(borrowed(self.b, found)))
        else:
            self.scalars[op.result] = found

    def _pop(self, op: ir.Operation) -> None:
        old, tape = walk.results(op), self.scalars[op.operands[0]]
        rest, entry = walk.results(
            self.b.op("diff.pop", [tape], [tape.type, tape_entry(tape.type)])
        )
        self.scalars[old[0]] = rest
        if is_tensor(old[1]):
            self.scope.bind(old[1], self.whole(old[1], Buffer(entry, on_heap=False)))
        else:
            self.scalars[old[1]] = entry
