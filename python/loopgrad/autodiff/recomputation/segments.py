"""Replaying a loop in segments whose stacks stay in the cache.

The first run saves the state at the start of each segment but the last, whose stacks it keeps.
It and the replays call one function, so they give the same bits and take the same branches.
"""

from __future__ import annotations

from typing import NamedTuple

from mlir import ir

from loopgrad.autodiff.checkpointing.metering import saved_bytes
from loopgrad.autodiff.recomputation import costs
from loopgrad.autodiff.recomputation.pairs import Pair, Tape, window_of
from loopgrad.autodiff.recomputation.plan_tapes import LEAST_ROW, SEGMENTS, TYPICAL_EXTENT
from loopgrad.choices.candidates import Candidate, Traffic
from loopgrad.choices.chip import Chip
from loopgrad.choices.chooser import Chooser
from loopgrad.dtypes import BOOL, INDEX
from loopgrad.ir import control, functions, marks, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import invoke
from loopgrad.ir.index import Index, ceil_div
from loopgrad.ir.outlining import Captured
from loopgrad.ir.types import element_of, is_tape, scalar_type, tape_type, tensor_type
from loopgrad.ops import layout
from loopgrad.support.sizes import show_bytes

_Values = list[ir.Value]

_TINY_KIB = 1  # A forced choice always has this, so that small programs can be tested.
_SIZES_KIB = (64, 128, 256, 512, 1024, 2048, 4096)
_OUTWEIGHS = 8  # A segment's stacks are at least so many times as large as its checkpoint.
_ENDLESS = 1 << 62
_LEAST_SEGMENTS = 4  # With fewer, the cache holds a good part of the whole stacks.


def _candidates(pair: Pair, chip: Chip, is_forced: bool) -> list[Candidate]:
    """None says what it holds, since trading time for memory is left to budgets."""
    forward, backward = costs.steps_of(pair)
    row, itemsize = costs.row_bytes(pair), costs.itemsize_of(pair)
    state = costs.bytes_of(pair.forward.results[k] for k in pair.state)
    # Where the run decides, only stacks that outgrow the last cache are replayed.
    trips = control.static_trips(pair.forward) or ceil_div(2 * chip.last_bytes, max(1, row))
    if not all(each.is_static for each in pair.rows):
        trips = ceil_div(2 * chip.last_bytes, max(1, row))
    tape, outputs = trips * row, trips * costs.output_bytes(pair)
    collected = Traffic(2 * outputs, outputs)  # A line is loaded before it is written.

    kernels = (x.row for x in pair.stacks if not all(map(_is_copy, x.writes)))
    direct = sum(row.bytes(TYPICAL_EXTENT) for row in kernels)

    def sweeps(held: int) -> list[Traffic]:
        return [Traffic(2 * tape, held), Traffic(tape, held)]

    writes, reads = sweeps(tape)
    whole = [forward.work(trips, itemsize, [writes, collected])]
    found = [Candidate((), "store every step", [*whole, backward.work(trips, itemsize, [reads])])]
    sizes = [*_SIZES_KIB, _TINY_KIB] if is_forced else _SIZES_KIB
    for size in sizes if forward.is_understood and row else ():
        steps = max(1, (size << 10) // row, ceil_div(_OUTWEIGHS * state, row))
        segment, saved = steps * row, ceil_div(trips, steps) * state
        is_useful = _LEAST_SEGMENTS * segment <= min(tape, chip.last_bytes) and 2 * outputs <= tape
        if not (is_useful or size == _TINY_KIB):
            continue
        writes, reads = sweeps(segment)
        unkept = Traffic(2 * trips * direct, segment)
        work = [
            forward.work(trips, itemsize, [Traffic(2 * saved, saved), collected, unkept]),
            forward.work(trips, itemsize, [Traffic(saved, saved), collected, writes]),
            backward.work(trips, itemsize, [reads]),
        ]
        words = f"replay the loop in segments that store {show_bytes(segment)}"
        found.append(Candidate((size,), words, work))
    return found


class _Cuts(NamedTuple):
    trips: Index
    length: Index
    """The steps of each segment but the first. It is positive."""


def _entry_extents(b: Builder, pair: Pair, tape: Tape) -> list[Index]:
    """A guess at the extents of a tape's entries. Only the length of a segment depends on it."""
    loop, entry = pair.forward, tape.push.operands[1]
    carried = dict(zip(walk.arguments(walk.body(loop))[1:], walk.operands(loop)[3:], strict=True))
    sizes = tensor.extents(b, carried.get(entry, entry))
    return [n if isinstance(n, int) or not walk.is_inside(n, loop) else 1 for n in sizes]


def _cuts(b: Builder, pair: Pair, size: int, chip: Chip, is_forced: bool) -> _Cuts:
    """If the types leave open whether replaying pays, the run may choose a single segment."""
    ix, trips, inits = b.index, pair.trips(b), walk.operands(pair.forward)[3:]
    extents = [*(x.extents for x in pair.stacks), *(_entry_extents(b, pair, x) for x in pair.tapes)]
    rows = zip(pair.rows, extents, strict=True)
    sizes = (ix.product([each.element.itemsize, *sizes]) for each, sizes in rows)
    row, state = ix.max(ix.sum(sizes), 1), saved_bytes(b, (inits[k] for k in pair.state))
    length = ix.max(ix.divide(size << 10, row), 1)
    if size != _TINY_KIB:
        length = ix.max(length, ix.ceil_divide(ix.mul(state, _OUTWEIGHS), row))
    if not (is_forced or (isinstance(trips, int) and isinstance(row, int))):
        outputs = saved_bytes(b, (inits[each.number] for each in pair.outputs))
        least = ix.max(chip.last_bytes, ix.mul(outputs, 2))
        is_long = ix.compare("ge", trips, ix.ceil_divide(least, row))
        fits = ix.compare("le", ix.mul(length, row), chip.last_bytes // _LEAST_SEGMENTS)
        pays = b.both(b.both(is_long, fits), ix.compare("ge", row, LEAST_ROW))
        length = ix.select(pays, length, _ENDLESS)
    return _Cuts(trips, length)


def _at_row(op: ir.Operation, axis: int, row: Index) -> tensor.Window:
    window = window_of(op)
    return tensor.replace_axis(window, axis, window[axis]._replace(start=row))


def _is_copy(write: ir.Operation) -> bool:
    """Whether a write to a stack takes a pass of its own. A kernel writes straight into its row."""
    is_slice = write.name == "tensor.insert_slice"
    return is_slice and walk.definer(write.operands[0], "linalg.generic") is None


def _write_row(b: Builder, op: ir.Operation, axis: int, row: Index, is_kept: ir.Value) -> None:
    part, stack = walk.operands(op)[:2]

    def write() -> _Values:
        written = layout.write(b, stack, _at_row(op, axis, row), part)
        if marks.STORED in op.attributes and written != stack:
            written.owner.attributes[marks.STORED] = ir.UnitAttr.get()
        return [written]

    with b.before(op):
        b.replace(
            op, control.branch(b, is_kept, write, lambda: [stack]) if _is_copy(op) else write()
        )


class _Rewriter:
    def __init__(self, b: Builder, pair: Pair, cuts: _Cuts) -> None:
        self.b, self.pair, self.cuts = b, pair, cuts
        self.inits = walk.operands(pair.forward)[3:]
        block = walk.body(pair.forward)
        # The block becomes that of a segment, with these for the first index and for keeping.
        first, is_kept = (b.placeholder(scalar_type(each)) for each in (INDEX, BOOL))
        with b.after(block.arguments[0]):
            row = b.arith("subi", block.arguments[0], first)
        for stack in pair.stacks:
            shorter = tensor_type(stack.with_steps(stack.row.shape, None), stack.row.element)
            for value in stack.versions:
                value.set_type(shorter)
            for op in stack.writes:
                _write_row(b, op, stack.axis, row, is_kept)
        for tape in pair.tapes:
            with b.before(tape.push):
                given = [*walk.operands(tape.push), is_kept]
                b.replace(tape.push, [b.value("diff.push", given, tape.push.result.type)])
        free = walk.free_values([block])
        self.captured = Captured(b, (x for x in free if x not in (first, is_kept)))
        count = len(self.inits)

        def steps(inner: Builder, given: _Values) -> _Values:
            start, end, keeps = given[count : count + 3]
            mapping = self.captured.receive(inner, given[count + 3 :])
            mapping |= {first: start, is_kept: keeps}

            def step(index: ir.Value, carried: _Values) -> _Values:
                mapping.update(zip(walk.arguments(block), [index, *carried], strict=True))
                *code, last = walk.ops(block)
                for op in code:
                    inner.clone(op, mapping)
                return [mapping[value] for value in walk.operands(last)]

            return control.loop(inner, (start, end, 1), given[:count], step)

        given = [*walk.arguments(block)[1:], first, first, is_kept, *self.captured.passed]
        self.steps = functions.define(pair.forward, "steps", walk.types(given), steps)

    def _run(self, first: Index, end: Index, carried: _Values, is_kept: ir.Value) -> _Values:
        ix, lower = self.b.index, self.pair.forward.operands[0]
        bounds = [ix.value(ix.add(lower, n)) for n in (first, end)]
        operands = [*carried, *bounds, is_kept, *self.captured.passed]
        return invoke.emit(self.b, self.steps, operands, len(carried))

    def forward(self) -> tuple[_Values, _Values]:
        """Returns the loop's results, and a tape of checkpoints for each part of its state."""
        b, pair, inits, count = self.b, self.pair, list(self.inits), len(self.inits)
        ix, (trips, length) = b.index, self.cuts
        for stack in pair.stacks:
            extents = stack.with_steps(stack.extents, ix.value(ix.min(length, trips)))
            inits[stack.number] = tensor.empty(b, extents, stack.row.element)
        tapes = [b.value("diff.tape", [], tape_type(inits[k].type)) for k in pair.state]

        def segment(start: ir.Value, carried: _Values) -> _Values:
            end = ix.add(start, length)
            is_last = ix.compare("eq", end, trips)
            is_saved = b.negate(is_last)
            pushed = [
                b.value("diff.push", [tape, carried[k], is_saved], tape.type)
                for k, tape in zip(pair.state, carried[count:], strict=True)
            ]
            return [*self._run(ix.max(start, 0), end, carried[:count], is_last), *pushed]

        origin = ix.sub(trips, ix.mul(ix.ceil_divide(trips, length), length))
        found = control.loop(b, (origin, trips, length), [*inits, *tapes], segment)
        return found[:count], found[count:]

    def _replay(self, first: Index, end: Index, held: _Values) -> _Values:
        """`held` and the result have the loop's tapes, its stacks and the checkpoints' tapes."""
        b, pair, rest = self.b, self.pair, []
        filled = [*(tape.number for tape in pair.tapes), *(stack.number for stack in pair.stacks)]
        carried = dict(zip(filled, held, strict=False))
        for k, tape in zip(pair.state, held[len(filled) :], strict=True):
            popped = b.op("diff.pop", [tape], [tape.type, self.inits[k].type])
            rest.append(popped.results[0])
            carried[k] = popped.results[1]
        for each in pair.outputs:
            init = self.inits[each.number]
            carried[each.number] = tensor.empty(b, tensor.extents(b, init), element_of(init))
        found = self._run(first, end, [carried[k] for k in sorted(carried)], b.constant(True, BOOL))
        return [*(found[k] for k in filled), *rest]

    def backward(self, stacks: _Values, tapes: _Values) -> _Values:
        b, ix, pair, (trips, length) = self.b, self.b.index, self.pair, self.cuts
        block, count = walk.body(pair.backward), len(pair.backward.results)

        def segment(done: ir.Value, carried: _Values) -> _Values:
            places, left = [tape.number_in_backward for tape in pair.tapes], ix.sub(trips, done)
            held = [*(carried[k] for k in places), *carried[count:]]
            size = ix.min(left, length)
            is_replayed = ix.compare("gt", done, 0)
            filled = control.branch(
                b, is_replayed, lambda: self._replay(ix.sub(left, size), left, held), lambda: held
            )
            refilled, filled = dict(zip(places, filled, strict=False)), filled[len(places) :]
            starts = [refilled.get(k, x) for k, x in enumerate(carried[:count])]
            end = ix.add(done, size)
            top = ix.sub(end, 1)
            with b.after(block.arguments[0]):
                row = ix.sub(top, block.arguments[0])
            for stack, rows in zip(pair.stacks, filled, strict=False):
                for op in stack.reads:
                    with b.before(op):
                        b.replace(op, [layout.read(b, rows, _at_row(op, stack.axis, row))])
            undone = control.for_op(b, (done, end, 1), starts, block)
            return [*walk.results(undone), *filled]

        inits = [*walk.operands(pair.backward)[3:], *stacks, *tapes]
        return control.loop(b, (0, trips, length), inits, segment)[:count]


def _can_replay(b: Builder, pair: Pair) -> bool:
    loop, block = pair.forward, walk.body(pair.forward)
    # A call would keep a loop around it off threads and lanes, or out of a device's task.
    if any(op.name in control.LOOPS for op in walk.enclosing(loop)):
        return False
    if len(walk.find(block, "diff.push")) > len(pair.tapes):
        return False
    # The checkpoints of a state that grows could take far more memory than the stacks.
    state = (walk.terminator(block).operands[k] for k in pair.state)
    return all(not is_tape(x) and pair.fixed_extents(b, x) is not None for x in state)


def plan(b: Builder, pair: Pair, chooser: Chooser) -> bool:
    """Make the choice `checkpoint` for a pair of loops. Returns whether that has changed them."""
    loop, chip, is_forced = pair.forward, chooser.chip, chooser.is_forced(SEGMENTS)
    may_gain = costs.row_bytes(pair) >= LEAST_ROW and not chip.is_device
    if chooser.is_off(SEGMENTS) or not ((is_forced or may_gain) and _can_replay(b, pair)):
        return False
    candidates = _candidates(pair, chip, is_forced)
    knobs = chooser.choose(SEGMENTS, *costs.signature(pair), loop.location, candidates).knobs
    if not knobs:
        return False
    with b.before(loop):
        rewriter = _Rewriter(b, pair, _cuts(b, pair, knobs[0], chip, is_forced))
        results, tapes = rewriter.forward()
    with b.before(pair.backward):
        stacks = [results[stack.number] for stack in pair.stacks]
        b.replace(pair.backward, rewriter.backward(stacks, tapes))
    b.replace(loop, results)
    return True
