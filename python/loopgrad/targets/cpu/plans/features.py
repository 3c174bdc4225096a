"""The numbers that a model sees of a plan on a machine. They take no lowering.

A stored model names the features that it reads. So one can be added, but none renamed or removed.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad.costmodel.model import Features
from loopgrad.schedule.batch import Batch, Integers, ceil_div, rows_of
from loopgrad.schedule.plan import Plan
from loopgrad.schedule.shape import KernelShape, Operand, transposed_dimension
from loopgrad.schedule.traffic import byte_strides, flops, moved_bytes
from loopgrad.targets.cpu.machine import CpuMachine
from loopgrad.targets.cpu.plans.bodies import Body
from loopgrad.targets.cpu.plans.locality import LINE, Floats, Locality
from loopgrad.targets.interface import Rates

_Named = dict[str, Any]
"""Each value is a number, or has one for each plan."""

_LAST_CACHE = 8 << 20
_LATENCY, _PIPES = 4, 2  # The cycles of a vector addition, and how many start in one.
_CYCLES_PER_TASK, _CYCLES_TO_SHARE, _CYCLES_PER_LOOP = 60, 1500, 8


def _log(x: Any) -> Any:
    return np.log2(np.maximum(x, 2.0**-12))


def _hardware(machine: CpuMachine, rates: Rates) -> _Named:
    sizes = {name: _log(getattr(machine, name)) for name in CpuMachine._fields[2:] if name != "fma"}
    # Measured rates are noisy, and only their magnitude tells machines apart.
    rounded = {
        name: np.round(_log(rate / machine.threads)) for name, rate in rates._asdict().items()
    }
    return {"fma": machine.fma, **sizes, **rounded}


def _kernel(shape: KernelShape, machine: CpuMachine) -> _Named:
    return {
        "results": _log(shape.size(shape.kept)),
        "terms": _log(shape.size(shape.reduced)),
        "inner_ops": _log(1 + shape.inner_ops),
        "outer_ops": _log(1 + shape.outer_ops),
        "sums": min(shape.sums, 4),
        "is_costly": shape.is_costly,
        "itemsize": shape.itemsize / 4,
        "footprint": _log(moved_bytes(shape) / machine.l2_bytes / machine.threads),
        "intensity": _log(flops(shape) / moved_bytes(shape)),
    }


class _Plans:
    """Each method gives some features, and adds to an estimate of the cycles for each point."""

    def __init__(self, batch: Batch, machine: CpuMachine) -> None:
        self.batch, self.shape, self.machine = batch, batch.shape, machine
        self.plans = np.arange(len(batch.vector))
        self.points = float(batch.extents.prod(dtype=float))
        self.terms = self.shape.size(self.shape.reduced)
        whole, rest = np.divmod(batch.extents, batch.spans)

        def along(step: Integers) -> Floats:
            return (whole * ceil_div(batch.spans, step) + ceil_div(rest, step)).astype(float)

        self.vectors, self.groups = along(batch.widths), along(batch.groups)
        """How many scalars or vectors, and register tiles, cover each dimension."""
        self.copies = self.vectors / self.groups
        self.steps = self.vectors.prod(axis=1) / self.points
        self.strides = np.array([byte_strides(self.shape, x) for x in self.shape.operands])
        self.cycles: dict[str, Floats] = {}

    def _of_vector(self, values: Any) -> Any:
        return np.broadcast_to(values, self.copies.shape)[self.plans, self.batch.vector]

    def _strided_cost(self, number: int, unroll: Any) -> Floats:
        """The cost of loading an operand's vector: whole, by a transpose, or by a gather."""
        operand, lanes = self.shape.operands[number], self.batch.lanes
        every = range(len(operand.strides))
        is_strided = self._of_vector([*map(operand.is_scattered_along, every)]) & (lanes > 1)
        transposes = [transposed_dimension(operand.strides, d) for d in every]
        transposed = self._of_vector(
            [-1 if d is None or operand.is_output else d for d in transposes]
        )
        rows = np.where(transposed < 0, 1, np.minimum(lanes, unroll[self.plans, transposed]))
        cost = np.where(rows > 1, lanes / rows + np.log2(rows), 2.0 * lanes)
        return np.where(is_strided, cost, 1.0)

    def registers(self) -> _Named:
        batch, shape, machine = self.batch, self.shape, self.machine
        copies, zero = self.copies.prod(axis=1), np.zeros(len(self.plans))
        vectors, scalars, strided, outer, split, held = zero, zero, zero, zero, zero, []
        held_vectors = zero
        for k, operand in enumerate(shape.operands):
            moves, is_staged = self.strides[k] != 0, batch.staged[:, k] > 0
            loads = self.copies[:, moves].prod(axis=1) * moves.any()
            cost = np.where(is_staged, 1.0, self._strided_cost(k, batch.unroll))
            if not shape.is_inner(operand):
                outer = outer + np.where(batch.vector < shape.rank, cost, 1.0)
                continue
            is_vector = self._of_vector(moves)
            vectors, scalars = vectors + loads * is_vector, scalars + loads * ~is_vector
            strided = strided + loads * (cost - 1)
            size = batch.lanes * operand.itemsize
            split = split + loads * (is_vector & ~is_staged) * np.minimum(1, size / LINE)
            held.append(batch.unroll[:, moves].prod(axis=1))
            held_vectors = held_vectors + held[-1] * is_vector
        sums = batch.unroll.prod(axis=1) * shape.sums
        # LLVM tends to load every vector of a step first, even where it could hold the scalars.
        excess = sums + held_vectors + 1 - machine.vector_registers
        is_masked = self._of_vector(batch.extents) % batch.lanes > 0
        live = sums + (np.min(held, axis=0) if held else 0) + 1 + min(shape.inner_ops // 4, 8)
        spills = np.maximum(0, live - machine.vector_registers) * bool(shape.sums)
        width = batch.lanes * shape.itemsize / machine.vector_bytes
        work = max(1, shape.inner_ops - machine.fma * shape.sums) / _PIPES
        self.cycles["arithmetic"] = self.steps * work
        self.cycles["loads"] = self.steps * (vectors + scalars + strided + 2 * spills) / copies / 2
        self.cycles["latency"] = self.steps * _LATENCY * bool(shape.sums) / copies
        return {
            "width": _log(width),
            "lanes_filled": 1 / (self.steps * batch.lanes),
            "vector_is_reduced": batch.vector >= shape.rank,
            "vector_extent": _log(self._of_vector(batch.extents) / batch.lanes),
            "vector_unroll": _log(self._of_vector(batch.unroll)),
            "reduced_unroll": _log(batch.unroll[:, shape.rank :].prod(axis=1)),
            "other_unroll": _log(batch.unroll.prod(axis=1) / self._of_vector(batch.unroll)),
            "unrolled_dimensions": (batch.unroll > 1).sum(axis=1),
            "copies": _log(copies),
            "full_copies": copies / batch.unroll.prod(axis=1),
            "code": _log(batch.code_copies * (1 + shape.inner_ops + shape.outer_ops)),
            "register_pressure": live / machine.vector_registers,
            "spills": np.minimum(spills / copies, 2),
            "eager_spills": np.clip(excess, -1, 4) * bool(shape.sums),
            "masked_groups": is_masked / self._of_vector(self.groups),
            "vector_loads": _log(vectors / copies + 0.01),
            "scalar_loads": _log(scalars / copies + 0.01),
            "strided_loads": _log(1 + strided / copies),
            "unaligned_loads": _log(split / copies + 0.01),
            "outer_accesses": _log(1 + outer),
        } | self._loops(outer)

    def _loops(self, outer: Floats) -> _Named:
        batch, shape, rank = self.batch, self.shape, self.shape.rank
        trips = np.take_along_axis(self.groups / batch.counts, batch.order, axis=1)
        last = trips.shape[1] - 1 - (trips[:, ::-1] > 1).argmax(axis=1)
        inner, inner_trips = batch.order[self.plans, last], trips[self.plans, last]
        parts = batch.counts[:, rank:].prod(axis=1)
        results = self.vectors[:, :rank].prod(axis=1) / self.points
        closing = self.copies[:, rank:].prod(axis=1) + 8 * (batch.vector >= rank) + 2 * (parts > 1)
        ending = shape.outer_ops / _PIPES + outer + (parts * closing + 4 * (parts > 1)) * shape.sums
        self.cycles["results"] = results * ending
        entries = self.groups.prod(axis=1) / self.points
        self.cycles["loops"] = entries * (0.5 + _CYCLES_PER_LOOP / inner_trips)
        streamed = np.array([*map(shape.is_inner, shape.operands)]) & (batch.staged == 0)
        jumps = self.strides[:, inner].T * batch.groups[self.plans, inner, None] * streamed
        # The rows of a register tile are streams of their own, unless they share their lines.
        apart = (self.strides >= 4 * LINE)[None] * (batch.unroll[:, None] - 1) + 1
        aligned = (self.strides % 1024 == 0)[None] * (apart - 1) + 1
        return {
            "inner_trips": _log(inner_trips),
            "inner_is_vector": inner == batch.vector,
            "inner_jump": _log(1 + jumps.max(axis=1) / LINE),
            "inner_jump_alignment": _log(
                np.gcd(jumps.max(axis=1) + (jumps == 0).all(axis=1), 4096)
            ),
            "streams": _log((apart.prod(axis=2) * streamed).sum(axis=1) + 1),
            "conflicting_streams": _log((aligned.prod(axis=2) * streamed).max(axis=1) + 1),
            "tile_terms": _log(batch.spans[:, rank:].prod(axis=1)),
            "sum_parts": _log(parts),
            "vector_tile": _log(self._of_vector(self.groups / batch.counts)),
            "tile_groups": _log((self.groups / batch.counts)[:, :rank].prod(axis=1)),
        }

    def body(self) -> _Named:
        batch, shape, body = self.batch, self.shape, Body(self.batch)
        copies, registers = body.copies.prod(axis=1), self.machine.vector_registers
        sums = batch.unroll.prod(axis=1) * shape.sums
        # The results' innermost loop decides what streams through the first cache.
        steps = np.take_along_axis(body.steps, batch.order[:, : max(1, shape.rank)], axis=1)
        last = steps.shape[1] - 1 - (steps[:, ::-1] > 1).argmax(axis=1)
        across = batch.order[self.plans, last]
        jumps = self.strides[:, across] * batch.groups[self.plans, across]
        is_ragged = batch.extents % batch.spans > 0
        return {
            "body_copies": _log(copies),
            "body_trips": _log(body.trips),
            "body_is_sum": body.dimension >= shape.rank,
            "body_margin": np.clip(_log(body.margin), -1, 3),
            "body_terms": _log(body.copies[:, shape.rank :].prod(axis=1)),
            "body_vector_loads": np.minimum(body.vector_loads / copies, 4),
            "body_scalar_loads": np.minimum(body.scalar_loads / copies, 4),
            "hoisted": np.minimum(body.hoisted / registers, 2),
            "hoisted_pressure": np.minimum((body.hoisted + sums) / registers, 3),
            "waiting": np.minimum(body.waiting / registers, 2),
            "body_excess": np.clip((body.waiting + body.hoisted + sums) / registers - 1, 0, 1.5),
            "chains": np.minimum(sums / (_LATENCY * _PIPES), 2),
            "result_trips": _log(steps[self.plans, last]),
            "result_loop_is_vector": across == batch.vector,
            "result_jump": _log(1 + jumps[-1] / LINE),
            "ragged_results": is_ragged[:, : shape.rank].sum(axis=1),
            "ragged_sums": is_ragged[:, shape.rank :].sum(axis=1),
        }

    def _sides(self, locality: Locality, name: str, level: Integers) -> _Named:
        """What a cache takes in for the inputs that give vectors, and for the others."""
        found = {}
        inputs = [k for k in locality.runs if not self.shape.operands[k].is_output]
        for side, wanted in (("vector", True), ("scalar", False)):
            moved, runs = np.zeros(len(level)), np.zeros(len(level))
            for k in inputs:
                own = locality.at(locality.touched[k], level)
                own = own * (self._of_vector(self.strides[k] != 0) == wanted)
                moved, runs = moved + own, runs + own / locality.at(locality.runs[k], level)
            each = locality.at(locality.points, level) * self.steps
            found[f"{name}_{side}_bytes"] = _log(moved / each + 1 / 16)
            found[f"{name}_{side}_runs"] = _log(runs / each + 2.0**-12)
        return found

    def staging(self) -> _Named:
        batch, machine = self.batch, self.machine
        tiles = batch.counts.prod(axis=1, dtype=float)
        copied, of_vectors, uses = np.zeros(len(tiles)), np.zeros(len(tiles)), np.zeros(len(tiles))
        for k in np.flatnonzero(batch.staged.any(axis=0)):
            operand, is_staged = self.shape.operands[k], batch.staged[:, k]
            elements = batch.staged_bytes[:, k] / operand.itemsize * tiles / self.points
            is_vector = self._of_vector(self.strides[k] != 0)
            cost = self._strided_cost(
                int(k), np.broadcast_to(batch.lanes[:, None], batch.unroll.shape)
            )
            copied += elements * np.where(is_vector, (1 + cost) / batch.lanes, 1.0)
            of_vectors += is_staged * is_vector
            uses += is_staged / (self.groups / batch.counts)[:, self.strides[k] == 0].prod(axis=1)
        self.cycles["staging"] = copied
        return {
            "staged_vectors": of_vectors,
            "staged_scalars": batch.staged.sum(axis=1) - of_vectors,
            "staged_uses": _log(uses),
            "staged_in_l1": _log(batch.staged_bytes.sum(axis=1) / machine.l1_bytes + 1 / 64),
            "staged_in_l2": _log(batch.staged_bytes.sum(axis=1) / machine.l2_bytes + 1 / 64),
            "partial_sums": _log(batch.partial_bytes / machine.l1_bytes + 1 / 64),
        }

    def caches(self) -> _Named:
        machine, locality = self.machine, Locality(self.batch)
        found: _Named = {}
        output = next(k for k in reversed(locality.runs) if self.shape.operands[k].is_output)
        largest = max(locality.runs, key=lambda k: self.shape.footprint(self.shape.operands[k]))
        caches = (
            ("l1", machine.l1_bytes, 32),
            ("l2", machine.l2_bytes, 16),
            ("l3", _LAST_CACHE, 4),
        )
        for name, capacity, bytes_per_cycle in caches:
            level = locality.level_above(0.75 * capacity, with_conflicts=False)
            worse = locality.level_above(capacity, with_conflicts=True)
            traffic, with_conflicts = (
                locality.bytes_per_point(level),
                locality.bytes_per_point(worse),
            )
            self.cycles[name] = (traffic + with_conflicts) / 2 / bytes_per_cycle
            runs = sum(
                locality.at(locality.touched[k], level) / locality.at(locality.runs[k], level)
                for k in locality.runs
            )
            found |= {
                f"{name}_filled": _log(
                    locality.at(locality.total, np.maximum(level - 1, 0)) / capacity
                ),
                f"{name}_reuse": _log(self.points / moved_bytes(self.shape) * traffic),
                f"{name}_conflicts": _log(with_conflicts / traffic),
                f"{name}_run": _log(locality.at(locality.total, level) / runs / LINE),
            }
            found |= self._sides(locality, name, level) if name != "l3" else {}
        tile, sum_level = locality.tile_level, len(self.shape.reduced)
        return found | {
            "tile_in_l2": _log(locality.total[:, tile] / machine.l2_bytes),
            "sum_in_l1": _log(locality.room[:, sum_level] / machine.l1_bytes),
            "output_run": _log(locality.runs[output][:, tile] / LINE),
            "output_inner_run": _log(locality.runs[output][:, min(tile, sum_level + 1)] / LINE),
            "largest_run": _log(locality.runs[largest][:, tile] / LINE),
        }

    def threads(self) -> _Named:
        """Call this last, since it needs the cycles that the other methods estimate."""
        batch, cycles, threads = self.batch, self.cycles, self.machine.threads
        core = np.maximum.reduce(
            [cycles[name] for name in ("arithmetic", "loads", "latency", "loops")]
        )
        core = core + cycles["results"] + cycles["staging"]
        memory = np.maximum.reduce([cycles["l1"], cycles["l2"], cycles["l3"]])
        serial = np.hypot(core, memory)
        share = np.where(batch.shared > 0, batch.spans / batch.extents, 1.0).prod(axis=1)
        busiest = np.minimum(1, ceil_div(batch.tasks, threads) * share)
        overhead = (batch.tasks > 1) * (_CYCLES_TO_SHARE + _CYCLES_PER_TASK * batch.tasks / threads)
        total = serial * busiest + overhead / self.points
        lanes = self.machine.vector_bytes / self.shape.itemsize
        ideal = max(
            flops(self.shape) / (1 + self.machine.fma * bool(self.shape.sums)) / lanes / _PIPES,
            moved_bytes(self.shape) / 32,
        )
        first = (batch.shared == 1).argmax(axis=1)
        # Threads read the whole of an operand that does not move with the first parallel dimension.
        sizes = np.array([self.shape.footprint(x) for x in self.shape.operands], float)
        common = (self.strides[:, first].T == 0) @ sizes / sizes.sum()
        split = self.strides[-1, first] * batch.extents[first] / threads
        return {
            "tasks": _log(batch.tasks / threads),
            "balance": 1 / (busiest * threads),
            "task_cycles": _log(serial * self.points * share),
            "shares_sum": batch.shared[:, self.shape.rank :].any(axis=1),
            "common_bytes": common * (batch.tasks > 1),
            "thread_run": _log(1 + split * (batch.tasks > 1) / LINE),
            "estimate": _log(total * self.points * threads / ideal),
            "core_estimate": _log(core * self.points / ideal),
            **{
                f"{name}_cycles": _log(x * self.points / ideal + 1 / 256)
                for name, x in cycles.items()
            },
        }


def plan_features(
    rows: Integers, shape: KernelShape, machine: CpuMachine, rates: Rates
) -> Features:
    plans = _Plans(Batch(rows, shape), machine)
    named = _hardware(machine, rates) | _kernel(shape, machine)
    named |= plans.registers() | plans.body() | plans.staging() | plans.caches() | plans.threads()
    values = np.empty((len(rows), len(named)), np.float32)
    for column, value in enumerate(named.values()):
        values[:, column] = value
    return Features(tuple(named), values)


def estimates(rows: Integers, shape: KernelShape, machine: CpuMachine) -> Floats:
    """Each plan's time over the ideal, from counted instructions and bytes alone."""
    plans = _Plans(Batch(rows, shape), machine)
    named = plans.registers() | plans.staging() | plans.caches() | plans.threads()
    return np.exp2(np.asarray(named["estimate"], float))


def feature_names() -> tuple[str, ...]:
    shape = KernelShape((1,), 1, (Operand((1,), 4, is_output=True),), 4, 1, 0, 0, False)
    rows = rows_of([Plan((0,), (0,), (1,))], shape)
    return plan_features(rows, shape, CpuMachine("", "", 16, 16, 0, 1, 1, 1), Rates(1, 1, 1)).names
