"""The choice between a direct convolution and Winograd's, on blocks of some size."""

from __future__ import annotations

import math
from collections.abc import Hashable

from mlir import ir

from loopgrad.choices.candidates import Candidate, Traffic, Work
from loopgrad.choices.chip import Chip
from loopgrad.choices.chooser import Chooser
from loopgrad.fusion.convolutions import forms, winograd
from loopgrad.fusion.convolutions.algorithms import WINOGRAD
from loopgrad.fusion.convolutions.forms import TAPS, Layer
from loopgrad.fusion.convolutions.winograd import POINTS, Block
from loopgrad.ir import functions, marks, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import invoke

_TILES = (16, 32, 64, 128, 256, 512, 1024)
_MOST_TOTALS = 128  # The blocks of a filter's gradient are added one after another.
_TILE_VECTORS = 4  # A product loads and stores the totals of about so many vectors at a time.


def _blocks(layer: Layer) -> dict[int, Block]:
    """For each knob, the largest block with at most so many tiles, or else the smallest."""
    rows = layer.height // 2
    every = [Block(1, n) for n in range(1, rows) if rows % n == 0]
    every += [Block(n, rows) for n in range(1, layer.images + 1) if layer.images % n == 0]
    every = [x for x in every if not layer.is_by_filter or x.count(layer) <= _MOST_TOTALS]
    return {
        most: next((x for x in reversed(every) if x.tiles(layer) <= most), every[0])
        for most in _TILES
    }


def _work(layer: Layer, block: Block | None, chip: Chip) -> list[Work]:
    size, (channels, filters) = layer.element.itemsize, layer.filter_shape[2:]
    image, result = (size * math.prod(x) for x in (layer.image_shape, layer.result_shape))
    weights, tiles = size * channels * filters, math.prod(layer.result_shape[:3]) // 4
    terms, ends = tiles * channels * filters, Traffic(image + result, image + result)
    packing = Work(traffic=[Traffic(2 * TAPS**2 * weights, 2 * TAPS**2 * weights)], launches=1)
    if block is None:
        return [
            packing,
            Work(product_flops=8 * TAPS**2 * terms, traffic=[ends], launches=1, itemsize=size),
        ]
    count, spread = block.count(layer), POINTS * size * tiles * (channels + filters)
    is_task = count > 1 and not layer.is_by_filter
    held = spread / count + POINTS * weights
    tasks = Work(tasks=count, calls=count) if is_task else Work(launches=count)
    tasks = tasks._replace(itemsize=size)
    totals = POINTS * (count * weights if layer.is_by_filter else size * tiles * filters)
    checked = image + (result if layer.is_by_filter else TAPS**2 * weights)
    return [
        packing,
        Work(traffic=[Traffic(2 * (TAPS**2 + POINTS) * weights, 2 * POINTS * weights)], launches=1),
        Work(
            flops=4 * checked / size, traffic=[Traffic(checked, checked)], launches=2, itemsize=size
        ),
        tasks._replace(
            flops=tiles * (32 * channels + 24 * filters),
            traffic=[ends, Traffic(2 * spread, held, is_task)],
        ),
        tasks._replace(
            product_flops=2 * POINTS * terms,
            traffic=[Traffic(spread + count * POINTS * weights, held, is_task)],
            rows=totals / (_TILE_VECTORS * chip.vector_bytes),
        ),
    ]


def plan(
    b: Builder, op: ir.Operation, chooser: Chooser, defined: dict[Hashable, ir.Operation]
) -> None:
    if (found := forms.find(op)) is None:
        return
    layer, chip, module = found.layer, chooser.chip, functions.module_of(op)
    # A NaN at an image's edge would reach more of a filter's taps. Careful code has it right.
    if layer.is_by_filter and not marks.reruns_on_nan(module):
        return
    blocks = _blocks(layer)
    candidates = [Candidate((), "sum over the window directly", _work(layer, None, chip))]
    for most, block in blocks.items():
        words = f"use Winograd's algorithm, on {block.tiles(layer)} tiles at a time"
        if all(words != each.words for each in candidates):
            candidates.append(
                Candidate((most,), words, _work(layer, block, chip), needs_tuning=True)
            )
    structure = layer.element.name, layer.is_by_filter
    if not (knobs := chooser.choose(WINOGRAD, structure, layer[:5], op.location, candidates).knobs):
        return
    key = layer, blocks[knobs[0]]
    with b.before(op):
        operands = found.operands(b)
        if key not in defined:
            defined[key] = functions.define(
                op,
                "winograd",
                walk.types(operands),
                lambda inner, given: winograd.convolve(inner, *key, chip.vector_bytes, given),
            )
        (sums,) = invoke.emit(b, defined[key], operands, 0)
        b.replace(op, found.finish(b, sums))
