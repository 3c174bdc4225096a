"""The plans worth trying for a kernel, from its shape and the hardware description alone.

A point gives a choice for each knob. Tiles count in register tiles and are evened out, so nothing
needs to divide an extent. Rules then leave out the points that cannot be applied, and those that
are sure to be slow.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from loopgrad.costmodel.model import Features
from loopgrad.schedule.batch import Batch, Integers, ceil_div, rows_of
from loopgrad.schedule.plan import Plan
from loopgrad.schedule.shape import KernelShape, transposed_dimension
from loopgrad.targets.cpu.plans import defaults, features
from loopgrad.targets.cpu.target import Cpu
from loopgrad.targets.interface import Rates

_Mask = NDArray[np.bool_]

_KEPT_FACTORS = 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16
_STREAM_FACTORS = 1, 2, 4, 8, 16
_MAX_UNROLLED, _MAX_PERMUTED, _MAX_STAGEABLE = 3, 4, 4
_MAX_CODE = 1200  # Ops in all copies of the body. Compile time grows with it.
_MAX_STAGED_BYTES = 2 << 20
_LEAST_TERMS = 32  # In a tile of a sum.
_LEAST_TASK_CYCLES = 1000
_WHOLE = 1 << 40
_DRAWS = 24
_MOST_ESTIMATED, _SAMPLED = 1.5, 1000
_LEAST_KEPT = 0.03  # One outstanding plan in the sample must not make the others too rare to draw.


def _orders(dimensions: range, proper: Sequence[int]) -> list[tuple[int, ...]]:
    moving = [d for d in dimensions if d in proper][-_MAX_PERMUTED:]
    fixed = [d for d in dimensions if d not in moving]
    return [(*fixed, *each) for each in itertools.permutations(moving)]


def _tile_lengths(extent: int, lanes: int) -> list[int]:
    """In register tiles, rising by a third or a half each time."""
    series = sorted({k << n for k in (1, 3) for n in range(40)})
    return [*(n for n in series if n * lanes < extent), _WHOLE]


class RuleSpace:
    """The points that obey the rules."""

    def __init__(self, shape: KernelShape, hardware: Cpu, threads: int) -> None:
        self.shape, self._hardware, self._threads = shape, hardware, threads
        self._count = count = len(shape.extents)
        self._extents = np.array([shape.size([d]) for d in range(count)], np.int64)
        self._is_dynamic = np.array([n is None for n in shape.extents], bool)
        self._proper = [d for d in range(count) if shape.extents[d] != 1]
        self._moves = np.array([[s != 0 for s in x.strides] for x in shape.operands], bool)
        self._is_inner = np.array(list(map(shape.is_inner, shape.operands)), bool)
        self._has_reuse = bool(shape.reduced) and any(
            shape.is_inner(x) and shape.reuse(x) for x in shape.operands
        )
        vectors = self._vectors()
        least = min(defaults.cycles_per_point(shape, hardware, d) for d, _ in vectors)
        self._cycles = least * shape.size(range(count)) / (1 + self._has_reuse)
        stageable = [k for k in range(len(shape.operands)) if self._is_stageable(k)]
        self._stageable = stageable[:_MAX_STAGEABLE]
        knobs: list[Sequence[object]] = [
            vectors,
            *map(self._factors, range(count)),
            _orders(shape.kept, self._proper),
            _orders(shape.reduced, self._proper),
            list(self._sharings()),
            *(self._tilings(d, vectors) for d in range(count)),
            *(
                [0, int(k in self._stageable)][: 1 + (k in self._stageable)]
                for k in range(len(shape.operands))
            ),
        ]
        self._choices = [np.array(each, np.int64) for each in knobs]
        self.sizes = tuple(map(len, knobs))
        self._register_tiles = self._all_register_tiles()

    # The knobs.

    def _vectors(self) -> list[tuple[int, int]]:
        shape, hardware = self.shape, self._hardware
        costs = {d: defaults.cycles_per_point(shape, hardware, d) for d in self._proper}
        found = []
        for d in (d for d, cost in costs.items() if cost <= 3 * min(costs.values())):
            lanes = defaults.lanes_for(shape, hardware, d)
            found += [(d, n) for n in (lanes, lanes // 2) if n == lanes or n * shape.itemsize >= 32]
        return found or [(0, 1)]

    def _factors(self, d: int) -> list[int]:
        extent, is_kept = int(self._extents[d]), d < self.shape.rank
        factors = _KEPT_FACTORS if self._has_reuse and is_kept else _STREAM_FACTORS
        whole = [extent] if extent <= 8 and not self._is_dynamic[d] else []
        return sorted({*(n for n in factors if n <= extent), *whole})

    def _tilings(self, d: int, vectors: Sequence[tuple[int, int]]) -> list[int]:
        extent = int(self._extents[d])
        if self._is_dynamic[d]:
            return _tile_lengths(4 * max(extent, _LEAST_TERMS), 1)
        if d >= self.shape.rank and self.shape.size(self.shape.reduced) < 2 * _LEAST_TERMS:
            return [_WHOLE]
        return _tile_lengths(extent, vectors[-1][1] if {k for k, _ in vectors} == {d} else 1)

    def _sharings(self) -> Iterator[list[int]]:
        """Each dimension's place among the parallel ones."""
        shape, every = self.shape, range(self._count)
        kept = [d for d in self._proper if d < shape.rank]
        chosen: list[tuple[int, ...]] = []
        if self._threads == 1 or self._cycles < 16 * defaults.PARALLEL_CYCLES or not kept:
            chosen.append(())
        if self._threads > 1 and self._cycles >= defaults.PARALLEL_CYCLES / 8:
            chosen += [*itertools.permutations(kept, 1), *itertools.permutations(kept, 2)]
            chosen += itertools.combinations(kept, 3) if self._threads > 2 else ()
            if shape.size(shape.kept) <= shape.size(shape.reduced) and None not in shape.extents:
                chosen += [(d,) for d in self._proper if d >= shape.rank][:1]
        for each in chosen or [()]:
            yield [each.index(d) + 1 if d in each else 0 for d in every]

    def _is_stageable(self, number: int) -> bool:
        shape, operand = self.shape, self.shape.operands[number]
        is_array = not operand.is_output and self._moves[number].any()
        return bool(is_array and shape.reduced and shape.is_inner(operand) and shape.reuse(operand))

    # Register tiles.

    def _fits_registers(self, vector: Integers, lanes: Integers, unroll: Integers) -> _Mask:
        shape, registers = self.shape, self._hardware.vector_registers
        along = vector[:, None] == np.arange(self._count)
        steps = ceil_div(self._extents, np.where(along, lanes[:, None], 1))
        copies = unroll.prod(axis=1)
        fits: _Mask = (unroll <= steps).all(axis=1) & ((unroll > 1).sum(axis=1) <= _MAX_UNROLLED)
        if not shape.reduced:
            return fits & (copies <= _STREAM_FACTORS[-1])
        # Short sums aside, each copy has partial sums of its own, and enough of them hide latency.
        wanted = np.minimum(steps.prod(axis=1) // 2, 4 if self._has_reuse else 1)
        is_enough = (copies * shape.sums >= wanted) | (shape.inner_ops >= 8)
        return fits & is_enough & ((copies * shape.sums < registers) | (copies == 1))

    def _all_register_tiles(self) -> Integers:
        """The choices for the first knobs that fit, listed one dimension at a time."""
        found = np.arange(self.sizes[0])[:, None]
        unroll = np.ones((len(found), 0), np.int64)
        for factors in self._choices[1 : 1 + self._count]:
            old, new = np.divmod(np.arange(len(found) * len(factors)), len(factors))
            found, unroll = np.c_[found[old], new], np.c_[unroll[old], factors[new]]
            small = unroll.prod(axis=1) <= max(self._hardware.vector_registers, _STREAM_FACTORS[-1])
            found, unroll = found[small], unroll[small]
        vector, lanes = self._choices[0][found[:, 0]].T
        fitting: Integers = found[self._fits_registers(vector, lanes, unroll)]
        return fitting

    # Points and plans.

    def decode(self, points: Integers) -> Integers:
        """The plans at these points, as the rows of a `Batch`."""
        count = self._count
        values = [choices[points[:, k]] for k, choices in enumerate(self._choices)]
        unroll, lengths = (np.stack(values[k : k + count], axis=1) for k in (1, count + 4))
        kept, reduced, shared = values[count + 1 : count + 4]
        vector, lanes = values[0][:, :1], values[0][:, 1:]
        groups = unroll * np.where(vector == np.arange(count), lanes, 1)
        steps = ceil_div(self._extents, groups)
        parts = ceil_div(steps, lengths)
        tiles = np.where(parts > 1, ceil_div(steps, parts) * groups, 0)
        tiles = np.where(self._is_dynamic & (lengths < _WHOLE), lengths * groups, tiles)
        staged = np.stack(values[2 * count + 4 :], axis=1)
        return np.concatenate([vector, lanes, kept, reduced, unroll, tiles, shared, staged], axis=1)

    def encode(self, rows: Integers) -> Integers:
        """The points nearest to any plans."""
        batch = Batch(rows, self.shape)
        lengths = np.where(batch.tiles > 0, ceil_div(batch.tiles, batch.groups), _WHOLE)
        # Evening out shortens a tile, so it came from the next length up.
        for d, choices in enumerate(self._choices[self._count + 4 :][: self._count]):
            lengths[:, d] = choices[np.searchsorted(choices, lengths[:, d])]
        orders = np.split(batch.order, [self.shape.rank], axis=1)
        values = [rows[:, :2], *batch.unroll.T, *orders, batch.shared, *lengths.T, *batch.staged.T]
        nearest = []
        for choices, value in zip(self._choices, values, strict=True):
            distance = np.abs(np.log1p(choices) - np.log1p(value)[:, None])
            nearest.append((distance.sum(axis=2) if choices.ndim > 1 else distance).argmin(axis=1))
        return np.stack(nearest, axis=1)

    def _sums_are_sound(self, batch: Batch) -> _Mask:
        rank = self.shape.rank
        tiled, terms = batch.tiles[:, rank:] > 0, batch.capacities[:, rank:].prod(axis=1)
        is_split, is_shared = tiled.any(axis=1), batch.shared[:, rank:].any(axis=1)
        is_open = self._is_dynamic & (batch.tiles == 0)
        # Long sums stay in two levels, which keeps their rounding error as small as the default's.
        longest = max(4 * defaults.SUM_BLOCK, self.shape.size(self.shape.reduced) // 1024)
        sound: _Mask = (terms <= longest) & (~is_split | (terms >= _LEAST_TERMS))
        sound &= ((tiled & ~self._is_dynamic[rank:]).sum(axis=1) <= 1) & ~(
            is_split & is_open[:, :rank].any(axis=1)
        )
        sound &= ~is_open[:, rank:].any(axis=1)
        return sound & (~is_shared | ((batch.tiles > 0).sum(axis=1) == 1))

    def _staging_pays(self, batch: Batch) -> _Mask:
        shape = self.shape
        total = batch.staged_bytes.sum(axis=1) + batch.partial_bytes
        pays: _Mask = total <= min(_MAX_STAGED_BYTES, 2 * self._hardware.l2_bytes)
        steps = ceil_div(batch.spans, batch.groups)
        is_open = self._is_dynamic & (batch.tiles == 0)
        for k in self._stageable:
            is_staged, operand = batch.staged[:, k] > 0, shape.operands[k]
            is_scattered = np.array([*map(operand.is_scattered_along, range(self._count))])
            is_gathered = is_scattered[batch.vector]
            uses = steps[:, shape.reuse(operand)].prod(axis=1)
            pays &= np.where(is_staged, is_gathered | (uses >= 2), ~is_gathered)
            pays &= ~(is_staged & (is_open & self._moves[k]).any(axis=1))
        return pays

    def _threads_are_used(self, batch: Batch) -> _Mask:
        is_tiled = ((batch.shared == 0) | (batch.tiles > 0)).all(axis=1)
        most = max(2 * self._threads, self._cycles / _LEAST_TASK_CYCLES)
        is_enough = (batch.tasks == 1) | (2 * batch.tasks >= min(self._threads, most))
        used: _Mask = is_tiled & is_enough & (batch.tasks <= most)
        return used

    def _streams_in_order(self, batch: Batch) -> _Mask:
        """Without reuse, vectors run innermost. Tiles then serve only threads and transposes."""
        shape = self.shape
        if self._has_reuse or not shape.rank:
            return np.ones(len(batch.vector), bool)
        transposes = any(
            transposed_dimension(x.strides, d) is not None
            for x in shape.operands
            for d in self._choices[0][:, 0]
        )
        in_order: _Mask = (batch.vector >= shape.rank) | (
            batch.order[:, shape.rank - 1] == batch.vector
        )
        is_idle = (batch.tiles > 0) & (batch.shared == 0) & (batch.widths == 1)
        return in_order & (transposes | ~is_idle[:, : shape.rank].any(axis=1))

    def _obeys_rules(self, points: Integers) -> _Mask:
        shape, batch = self.shape, Batch(self.decode(points), self.shape)
        body = shape.inner_ops + shape.outer_ops + len(shape.operands)
        is_short = (batch.code_copies * body <= _MAX_CODE) | (batch.unroll == 1).all(axis=1)
        found: _Mask = is_short & self._fits_registers(batch.vector, batch.lanes, batch.unroll)
        found &= self._sums_are_sound(batch) & self._staging_pays(batch)
        return found & self._threads_are_used(batch) & self._streams_in_order(batch)

    def contains(self, points: Integers) -> _Mask:
        return self._obeys_rules(points)

    def sample(self, rng: np.random.Generator, count: int) -> Integers:
        """Up to this many points, drawn uniformly from those that the space contains."""
        return self._draw(rng, count, self.contains)

    def scatter(self, rng: np.random.Generator, count: int) -> Integers:
        """Like `sample`, but it applies only the rules, and not a subclass's slower tests."""
        return self._draw(rng, count, self._obeys_rules)

    def _draw(
        self, rng: np.random.Generator, count: int, accepts: Callable[[Integers], _Mask]
    ) -> Integers:
        found = [np.zeros((0, len(self.sizes)), np.int64)]
        drawn = 4 * count
        for _ in range(_DRAWS if len(self._register_tiles) else 0):
            points = rng.integers(self.sizes, size=(drawn, len(self.sizes)))
            points[:, : 1 + self._count] = rng.choice(self._register_tiles, drawn)
            found.append(points[accepts(points)])
            missing = count - sum(map(len, found))
            if missing <= 0:
                break
            drawn = min(20_000, math.ceil(1.2 * missing * drawn / max(0.1, len(found[-1]))))
        return np.concatenate(found)[:count]


class PrunedSpace(RuleSpace):
    """It leaves out the plans whose estimated time is far above the least of a fixed sample."""

    def __init__(self, shape: KernelShape, hardware: Cpu, threads: int, rates: Rates) -> None:
        super().__init__(shape, hardware, threads)
        self._machine, self._rates = hardware.machine(threads), rates

    def _estimates(self, points: Integers) -> NDArray[np.float64]:
        return features.estimates(self.decode(points), self.shape, self._machine)

    @cached_property
    def _bound(self) -> float:
        if not len(sampled := self.scatter(np.random.default_rng(0), _SAMPLED)):
            return np.inf
        least, low = np.quantile(self._estimates(sampled), [0, _LEAST_KEPT])
        return float(max(_MOST_ESTIMATED * least, low))

    def contains(self, points: Integers) -> NDArray[np.bool_]:
        found = self._obeys_rules(points)
        if found.any():
            found[found] = self._estimates(points[found]) <= self._bound
        return found

    def features(self, rows: Integers) -> Features:
        return features.plan_features(rows, self.shape, self._machine, self._rates)

    def rows(self, plans: Sequence[Plan]) -> Integers:
        return rows_of(plans, self.shape)

    def plans(self, rows: Integers) -> list[Plan]:
        return Batch.plans_of(rows, self.shape)
