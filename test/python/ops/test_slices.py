"""Positions and slices have Python's meaning for any 64-bit operands, whatever is known of them."""

import pytest

from helpers.index_programs import HIGHEST, program
from loopgrad.ops import indexing


def size_in(p):
    """An extent: static, bounded or not."""
    if p.random.random() < 0.3:
        return p.constant(p.random.randrange(9))
    given, most = p.random.choice(p.terms), p.random.choice([1, 9, 2**40, HIGHEST])
    size = p.ix.min(p.ix.max(given.index, 0), most)
    p.add(f"size up to {most}", size, {k: min(max(given.numbers[k], 0), most) for k in p.points})
    return p.terms[-1]


def test_a_position_is_inside_its_axis_or_raises(sample_size):
    for seed in range(sample_size(150, 10_000)):
        with program(seed) as p:
            size, index = size_in(p), p.operand()
            description = f"position({p.name(index)}, {p.name(size)})"
            place = indexing.position(p.b, p.ix.fold(index.index), p.ix.fold(size.index), 0)
            inside = {
                k: range(size.numbers[k])[index.numbers[k]]
                for k in p.points
                if -size.numbers[k] <= index.numbers[k] < size.numbers[k]
            }
            outside = {k: IndexError for k in p.points if k not in inside}
            assert p.errors() == outside, p.report(description, p.points[0])
            p.add(description, place, inside)


@pytest.mark.parametrize("ends", ["::", "start::", ":stop:", "start:stop:"])
def test_a_slice_takes_what_python_takes(ends, sample_size):
    for seed in range(sample_size(50, 3000)):
        with program(f"{ends} {seed}") as p:
            size, step = size_in(p), p.operand()
            start, stop = (p.operand() if name in ends else None for name in ("start", "stop"))
            if p.ix.fold(step.index) == 0:
                continue
            operands = start, stop, step, size
            description = f"[{':'.join(p.name(x) if x else '' for x in operands[:3])}]"
            found = indexing.slice_range(p.b, *(x and p.ix.fold(x.index) for x in operands))
            assert p.errors() == {k: ValueError for k in p.points if step.numbers[k] == 0}
            taken = {
                k: range(size.numbers[k])[slice(*(x and x.numbers[k] for x in operands[:3]))]
                for k in p.points
                if step.numbers[k]
            }
            p.add(f"length of {description}", found.size, {k: len(x) for k, x in taken.items()})
            p.add(f"start of {description}", found.start, {k: x[0] for k, x in taken.items() if x})
