"""`vmap` inside a trace: a `diff.map` on an outlined function."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mlir import ir

from loopgrad.dtypes import DType
from loopgrad.errors import CompileError
from loopgrad.frontend.tracer import abstract_values
from loopgrad.frontend.tracer.complex_values import (
    flagged,
    is_complex,
    join,
    map_parts,
    real_flag,
    set_flags,
)
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.dispatch import traces
from loopgrad.frontend.tracer.objects import Object, reachable
from loopgrad.frontend.tracer.outlining import aval_of, outline, unflatten
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Array, Scalar, element_type, is_scalar, new_array
from loopgrad.frontend.transforms import jacobians, ordered_maps  # noqa: F401
from loopgrad.frontend.transforms.fixed_trees import fixed, fixed_tree, is_numeric
from loopgrad.ir import control, tensor
from loopgrad.ir.diff import maps
from loopgrad.ir.index import Index, static
from loopgrad.ir.types import array_type, shape_of
from loopgrad.ops import elementwise, layout, reduce
from loopgrad.staging.vmap import Mapped
from loopgrad.support import trees


def _with_axes(visit: Callable[[Any, Any, str], Any], tree: Any, axes: Any, place: str) -> Any:
    """A tree with `visit(leaf, axis, place)` for each leaf that has an axis."""
    if axes is None or tree is None:
        return tree
    tree = fixed(tree, place)
    keys = trees.keys(tree) if trees.is_container(tree) else None
    if trees.is_container(axes) and (keys is None or set(keys) != set(trees.keys(axes))):
        raise CompileError(
            f"the axes {axes!r} are not nested as {place} is: "
            f"{abstract_values.show(abstract_values.abstract(tree))}"
            if keys is not None or is_numeric(tree)
            else f"the axes {axes!r} are for a container, but {place} is not one",
            "give one axis or None for it, or a container with an entry for each of its own",
        )
    if keys is None:
        return visit(tree, axes, place)
    children = [
        _with_axes(visit, tree[k], axes[k] if trees.is_container(axes) else axes, f"{place}[{k!r}]")
        for k in keys
    ]
    return current().register(trees.build(type(tree), keys, children))


def _axes_of_objects(tree: Any, axes: Any, in_object: bool = False) -> Any:
    """Axes that are nested as `tree` is. One axis for a whole object is only for its arrays."""
    if axes is None or not (in_object or any(isinstance(x, Object) for x in reachable([tree]))):
        return axes
    if not trees.is_container(tree := fixed(tree, "an argument")):
        return axes if not in_object or (isinstance(tree, Array) and tree.ndim) else None
    keys = trees.keys(tree)
    if not trees.is_container(axes):
        in_object |= isinstance(tree, Object)
        return {k: _axes_of_objects(tree[k], axes, in_object) for k in keys}
    if set(keys) != set(trees.keys(axes)):
        return axes
    return {k: _axes_of_objects(tree[k], axes[k]) for k in keys}


def _axis(axis: int, rank: int, name: str, place: str) -> int:
    if not -rank <= axis < rank:
        raise CompileError(
            f"{name} is {axis} for {place}, which has {rank} {'axis' if rank == 1 else 'axes'}",
            "choose an axis that it has, or None if it is the same for the whole batch",
        )
    return axis % rank


def _first_element(stack: ir.Value, element: DType) -> Any:
    """An example of a batch element. It is computed only if the function always raises."""
    b = current().b
    count, *sizes = tensor.extents(b, stack)
    (found,) = control.branch(
        b,
        b.index.compare("gt", count, 0),
        lambda: [layout.read(b, stack, (tensor.Range(0), *tensor.whole(sizes)))],
        lambda: [tensor.blank(b, array_type(static(sizes), element))],
    )
    b.extents[found] = sizes
    return new_array(found, element) if sizes else Scalar(found, element)


def _batch_size(stacks: dict[str, ir.Value]) -> Index:
    b = current().b
    if not stacks:
        raise CompileError(
            "vmap has no array to map over", "give at least one array an axis in `in_axes`"
        )
    lengths = {place: tensor.extents(b, stack)[0] for place, stack in stacks.items()}
    known = {n: place for place, n in reversed(lengths.items()) if isinstance(n, int)}
    problem = "the mapped axes differ in length"
    if len(known) > 1:
        shown = ", ".join(f"{n} in {place}" for n, place in reversed(known.items()))
        raise CompileError(
            f"{problem}: {shown}", "use None in `in_axes` for what the whole batch shares"
        )
    return elementwise.agree(b, list(lengths.values()), problem)


def _as_numpy(leaf: Any, *_: object) -> Any:
    """A Python number gets the type that `np.stack` would give it."""
    if not is_scalar(leaf):
        return leaf
    return flagged(map_parts(lambda x: Scalar(to_ir(x), element_type(x)), leaf), real_flag(leaf))


def _move_batch_axis(leaf: Any, axis: int, place: str) -> Any:
    if not isinstance(leaf, Array):
        return leaf
    order = list(range(1, leaf.ndim))
    order.insert(_axis(axis, leaf.ndim, "out_axes", place), 0)
    return map_parts(
        lambda x: new_array(layout.rearrange(current().b, x.read(), order), x.element), leaf
    )


@traces(Mapped)
def _mapped(program: Mapped, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    b, in_axes, out_axes = current().b, program.in_axes, program.out_axes
    if isinstance(in_axes, tuple) and len(in_axes) != len(args):
        raise CompileError(
            f"in_axes has {len(in_axes)} entries, but the call has {len(args)} positional "
            "arguments",
            "give an axis or None for each; keyword arguments are always mapped along axis 0",
        )
    in_axes, keyword_axes = _axes_of_objects(tuple(args), in_axes), _axes_of_objects(kwargs, 0)
    stacks: dict[str, ir.Value] = {}
    types: dict[str, DType] = {}

    def arguments(visit: Callable[[Any, int, str], Any], given: Any) -> tuple[Any, Any]:
        return _with_axes(visit, given[0], in_axes, "args"), _with_axes(
            visit, given[1], keyword_axes, "kwargs"
        )

    def note(leaf: Any, axis: int, place: str) -> None:
        if is_complex(leaf):
            note(leaf.real, axis, place)
            return note(leaf.imag, axis, f"{place}.imag")
        rank = leaf.ndim if isinstance(leaf, Array | np.ndarray) else 0
        axis = _axis(axis, rank, "in_axes", place)
        others = [k for k in range(rank) if k != axis]
        stacks[place] = layout.rearrange(b, to_ir(leaf), [axis, *others])
        types[place] = element_type(leaf)

    def call(elements: Any, given: Any) -> Any:
        own = dict(zip(stacks, elements, strict=True))

        def element(leaf: Any, _: int, place: str) -> Any:
            if is_complex(leaf):
                return flagged(join(own[place], own[f"{place}.imag"]), real_flag(leaf))
            return own[place]

        positional, named = arguments(element, given)
        output = fixed_tree(current().call(program.function, positional, named), "the result")
        return _with_axes(_as_numpy, output, out_axes, "result")

    arguments(note, (tuple(args), kwargs))
    count = _batch_size(stacks)
    inputs = [tensor.cast(b, x, (*static([count]), *shape_of(x)[1:])) for x in stacks.values()]
    elements = tuple(map(_first_element, inputs, types.values()))
    outlined = outline(
        call,
        elements,
        (tuple(args), kwargs),
        role="a mapped function",
        orders=0,
        may_draw=True,
        keeps_real=True,
    )

    output = outlined.output[0]
    # Number the leaves, and erase those that have an output axis. The rest are shared by the batch.
    counter = itertools.count()

    def numbers_for(leaf: Any) -> range:
        """One for each IR value of a leaf."""
        own = [*itertools.islice(counter, is_numeric(leaf) + is_complex(leaf))]
        return range(own[0], own[-1] + 1) if own else range(0)

    numbered = trees.map_leaves(lambda leaf: numbers_for(leaf) or None, output)
    left = trees.leaves(_with_axes(lambda *_: None, numbered, out_axes, "result"))
    shared = [number for numbers in left for number in numbers or ()]
    operands = [*inputs, *outlined.operands[outlined.count :]]
    if outlined.threaded:
        results = ordered_maps.emit(outlined, inputs, shared)
    else:
        results = maps.Map(outlined.function, operands, range(len(inputs)), shared).emit(b)

    def result(leaf: Any, numbers: range | None) -> Any:
        if numbers is None:
            return leaf
        values = [results[number] for number in numbers]
        if numbers[0] in shared:
            return unflatten(aval_of(leaf, "the result"), leaf, values)
        for value in values:
            b.extents[value] = [count, *tensor.extents(b, value)[1:]]
        parts = [new_array(value, element_type(leaf).part) for value in values]
        return join(*parts) if is_complex(leaf) else parts[0]

    stacked = trees.map_leaves(result, output, numbered)
    found = current().register(_with_axes(_move_batch_axis, stacked, out_axes, "result"))
    # A stack is real if all its items are.
    flags = (
        None if k is None else reduce.reduce(b, "and", results[k], [0]) for k in outlined.flags
    )
    return set_flags(found, flags)
