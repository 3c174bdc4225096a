"""Computing element-wise work in the layout that its neighbours have."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from mlir import ir

from loopgrad.choices.candidates import Candidate, Traffic, Work
from loopgrad.choices.chooser import Chooser
from loopgrad.ir import affine, generic, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import Pass, option, structured_functions
from loopgrad.ir.types import info
from loopgrad.ops import layout
from loopgrad.transforms.dead_code import remove_dead_code
from loopgrad.transforms.normalize import require_normal_form

KIND = "layout"
_LEAST_ELEMENTS, _TYPICAL_EXTENT = 1 << 12, 16
_SHUFFLES = 8  # Transposing takes as long as so many operations on each element.

_Order = tuple[int, ...]
"""The dimensions of some work, in the order of an array's axes."""


def _accesses(op: ir.Operation) -> tuple[affine.Access, ...]:
    return affine.from_attribute(op.attributes["indexing_maps"]) or ()


def _transposition(op: ir.Operation | None) -> _Order | None:
    """For a generic that only permutes axes: the result's axis for each of the source."""
    if op is None or op.name != "linalg.generic" or len(op.operands) != 2:
        return None
    source, own = _accesses(op)
    if source == own or len(source) != len(own) or set(source) != set(own):
        return None
    block = walk.body(op)
    is_copy = walk.terminator(block).operands[0] == block.arguments[0]
    return tuple(expr.terms[0][0] for expr in source) if is_copy else None


def _is_elementwise(op: ir.Operation | None, like: ir.Value) -> bool:
    """Whether an op computes a tensor of one shape with a value, in that value's block."""
    if op is None or op.name != "linalg.generic" or generic.reduced_dimensions(op):
        return False
    is_alike = op.block == walk.block_of(like) and info(op.result).shape == info(like).shape
    return is_alike and len(walk.body(op).operations) > 1


def _aligned(op: ir.Operation) -> list[ir.Value]:
    """The inputs that a generic reads at the place of its result."""
    *accesses, own = _accesses(op)
    return [x for x, access in zip(walk.operands(op), accesses, strict=False) if access == own]


def _readers(value: ir.Value) -> Iterator[ir.Operation]:
    users = (user for user, _ in walk.uses(value))
    return (op for op in users if _is_elementwise(op, value) and value in _aligned(op))


def _region(transposed: ir.Value) -> list[ir.Value]:
    """The element-wise results that are connected to a value, element for element."""
    found = list(dict.fromkeys(op.result for op in _readers(transposed)))
    seen = set(found)
    for value in found:
        makers = (walk.definer(x) for x in _aligned(value.owner.operation))
        for op in [*_readers(value), *(op for op in makers if _is_elementwise(op, value))]:
            if op is not None and op.result not in seen:
                seen.add(op.result)
                found.append(op.result)
    return found


def _is_broadcast(value: ir.Value) -> bool:
    op = walk.definer(value, "linalg.generic")
    if op is None or len(walk.body(op).operations) > 1:
        return False
    *accesses, own = _accesses(op)
    return all(affine.dimensions(each) < affine.dimensions(own) for each in accesses)


def _neighbours(region: list[ir.Value]) -> Counter[_Order]:
    """How many whole arrays a region reads or writes in each layout."""
    inside, own = set(region), tuple(range(len(info(region[0]).shape)))
    found: dict[tuple[ir.Value, _Order], None] = {}
    for value in region:
        op = value.owner.operation
        for x, access in zip(walk.operands(op)[:-1], _accesses(op), strict=False):
            if x not in inside and len(affine.dimensions(access)) == len(own):
                if not _is_broadcast(x):
                    is_aligned = access == affine.identity(len(own))
                    found[x, (is_aligned and _transposition(walk.definer(x))) or own] = None
        for user, _ in walk.uses(value):
            is_generic = user.name == "linalg.generic"
            if (back := _transposition(user)) is not None:
                found[value, tuple(map(back.index, own))] = None
            elif not is_generic or not (user.result in inside or _is_plain_reduction(user, own)):
                found[value, own] = None
    return Counter(order for _, order in found)


def _is_plain_reduction(op: ir.Operation, axes: _Order) -> bool:
    """Whether a generic reduces an array without reusing it. It can then follow any layout."""
    reduced = generic.reduced_dimensions(op)
    return bool(reduced) and len(reduced) + sum(n != 1 for n in info(op.result).shape) <= len(axes)


def _choose(chooser: Chooser, region: list[ir.Value]) -> _Order:
    counts, described = _neighbours(region), info(region[0])
    own, size = tuple(range(len(described.shape))), described.bytes(_TYPICAL_EXTENT)

    def work(order: _Order) -> list[Work]:
        shuffles = (counts.total() - counts[order]) * described.size(_TYPICAL_EXTENT) * _SHUFFLES
        moved = Traffic(counts.total() * size, counts.total() * size)
        return [Work(traffic=[moved]), Work(flops=shuffles, itemsize=described.element.itemsize)]

    candidates = [Candidate((), "keep the order of the axes", work(own))]
    # Fusion may leave only one transposition of several, so a narrow lead is no gain.
    for order in (each for each in counts if counts[each] > 2 * counts[own]):
        words = f"compute with the axes in the order {', '.join(map(str, order))}"
        candidates.append(Candidate(order, words, work(order)))
    structure = sorted(counts.items()), len(region), described.element.name
    return chooser.choose(KIND, structure, described.shape, region[0].location, candidates).knobs


def _reorder(b: Builder, region: list[ir.Value], order: _Order) -> None:
    """Make each result the transposed view of one in another order. `--fuse` sees through those."""
    back = [order.index(d) for d in range(len(order))]
    for op in [value.owner.operation for value in region]:
        with b.before(op):
            turned = generic.emit(b, generic.parse(b, op).generic.reorder(order, []))
            found = layout.rearrange(b, turned, back)
            b.replace(op, [tensor.cast(b, found, info(op.result).shape)])


class ChooseLayouts(Pass):
    """Store element-wise results with their axes in the order that saves transpositions.

    Element-wise generics that read each other form a region. If it lies between transpositions, as
    an activation and its derivative lie between convolutions with the channels last, the choice
    `layout` computes all of it in their order. The knobs are that order of the axes.
    """

    name = "choose-layouts"
    choices: str = option("", "The chip, and the choices that are stored or forced")

    def run(self, module: ir.Operation) -> None:
        require_normal_form(module)
        chooser = Chooser(module, self.choices)
        least = 1 if chooser.is_forced(KIND) else _LEAST_ELEMENTS
        for function in () if chooser.is_off(KIND) else structured_functions(module):
            chosen, seen = [], set[ir.Value]()
            for op in walk.find(walk.body(function), "linalg.generic"):
                if _transposition(op) is None or info(op.result).size(_TYPICAL_EXTENT) < least:
                    continue
                if seen.isdisjoint(each.result for each in _readers(op.result)):
                    seen.update(region := _region(op.result))
                    # A single generic is fused with the transpositions around it.
                    if len(region) > 1 and (order := _choose(chooser, region)):
                        chosen.append((region, order))
            if chosen:
                with Builder(walk.body(function), function.location) as b:
                    for region, order in chosen:
                        _reorder(b, region, order)
                remove_dead_code(function)
