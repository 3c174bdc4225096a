"""Tracing a call into a function of its own, which takes all that it captures as arguments."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from mlir import ir

from loopgrad import staging
from loopgrad.dtypes import I64, is_differentiable
from loopgrad.errors import CompileError
from loopgrad.frontend.tracer import abstract_values, merged_values, objects
from loopgrad.frontend.tracer.abstract_values import (
    AbstractArray,
    AbstractRagged,
    AbstractScalar,
    AbstractValue,
)
from loopgrad.frontend.tracer.complex_values import (
    flags_in,
    in_own_type,
    is_complex,
    parts_of,
    set_flags,
    split,
)
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.flattening import Flattened
from loopgrad.frontend.tracer.merged_values import Optional, Poison, TensorList
from loopgrad.frontend.tracer.objects import Object, Reference
from loopgrad.frontend.tracer.storage import Storage
from loopgrad.frontend.tracer.tensor_lists import leaf_avals
from loopgrad.frontend.tracer.trace import Region, Slot, Unreachable, current
from loopgrad.frontend.tracer.values import Array, asarray, dtype_of, is_scalar, new_array
from loopgrad.ir import functions, tensor, walk
from loopgrad.ir.builder import Builder, add_function, finish_function, remap
from loopgrad.ir.outlining import hoist_reads
from loopgrad.ir.types import element_of, info, shape_of
from loopgrad.ops import elementwise
from loopgrad.support import trees


def flatten(aval: AbstractValue, value: Any) -> list[ir.Value]:
    parts = Flattened()
    parts.flatten(aval, value)
    return parts.values


def unflatten(aval: AbstractValue, model: Any, values: Sequence[ir.Value]) -> Any:
    return current().register(
        Flattened().unflatten(aval, model, iter(values), itertools.repeat(None))
    )


def aval_of(value: Any, what: str) -> AbstractValue:
    if any(isinstance(leaf, Reference) for leaf in trees.leaves(value)):
        raise CompileError(
            f"{what} is one of several objects, depending on the path taken at run time",
            "use a copy of it, from `copy.copy`",
        )
    aval = abstract_values.without_unions(abstract_values.abstract(value))
    if isinstance(aval, abstract_values.Conflict):
        shown = f"{aval.first} or {aval.second}" if isinstance(value, Poison) else aval.first
        raise CompileError(
            f"{what} is {shown}", "use arrays and numbers, or containers and objects that hold them"
        )
    return aval


class _Copies:
    """Gives a function arguments of its own, so that it cannot change the caller's."""

    def __init__(self, role: str) -> None:
        self._role = role
        self._arrays: list[tuple[Storage, Storage]] = []
        """The storage of each original, and of its copy."""
        self._containers: dict[int, Any] = {}

    def note(self, originals: Sequence[Array], copies: Sequence[Array]) -> None:
        self._arrays += [(x.storage, y.storage) for x, y in zip(originals, copies, strict=True)]

    def of(self, value: Any) -> Any:
        if isinstance(value, Array):
            copy = value.snapshot()
            self.note(parts_of(value), parts_of(copy))
            return copy
        if not trees.is_container(value) or isinstance(value, staging.Program | Object):
            return value
        if id(value) not in self._containers:
            keys = trees.keys(value)
            made = trees.build(type(value), keys, [self.of(value[k]) for k in keys])
            self._containers[id(value)] = current().register(made)
        return self._containers[id(value)]

    def check(self) -> None:
        """Refuse if a write to a copy would have been seen through another name."""
        for original, copy in self._arrays:
            if original.last_write > copy.birth and copy.last_read > original.first_write:
                raise self._shared(original)
            if not copy.first_write:
                continue
            others = [other for other, its in self._arrays if its is not copy]
            for each in (original, *original.may_alias):
                each.must_be_apart, each.written_at = True, each.written_at or copy.written_at
                if each in others or each.last_read > copy.first_write:
                    raise self._shared(copy)

    def _shared(self, written: Storage) -> CompileError:
        return CompileError(
            f"{self._role} writes to an argument that shares memory with another argument, or with "
            "an array from outside it",
            "pass a copy of it",
            (written.written_at,) if written.written_at else (),
        )


class Effects(Protocol):
    """Carries a function's changes to outer objects out of it, as further results."""

    def export(self, slots: Sequence[Any], start: int) -> list[ir.Value]: ...

    def apply(self, results: Sequence[ir.Value]) -> None: ...


@dataclass
class Outlined:
    function: ir.Operation
    operands: list[ir.Value]
    input_aval: AbstractValue
    inputs: Any
    count: int
    """How many operands are flattened inputs. The captured values come after those."""
    output_aval: abstract_values.AbstractContainer
    output: Any
    """A pair of the value and the auxiliary data."""
    types: list[ir.Type]
    floats: list[int]
    """The numbers of the results that are the value's differentiable leaves."""
    threaded: Sequence[Storage] = ()
    """The outer storages that it writes. Their contents are the first values that it captures, and
    its last results."""
    effects: Effects | None = None
    flags: Sequence[int | None] = ()
    """For each complex leaf of the output, the number of the result that is its `real_flag`."""

    def advance(self, results: Sequence[ir.Value]) -> None:
        """Make the writes of the one run of the function that the program asks for."""
        for storage, value in zip(reversed(self.threaded), reversed(results), strict=False):
            storage.write(value)
        if self.effects:
            self.effects.apply(results[: len(results) - len(self.threaded)])

    @property
    def symbol(self) -> ir.Attribute:
        return functions.symbol(self.function)

    def rebuild(self, results: Sequence[ir.Value]) -> Any:
        flags = (None if k is None else results[k] for k in self.flags)
        return set_flags(unflatten(self.output_aval, self.output, results), flags)

    def as_inputs(self, values: Sequence[ir.Value]) -> Any:
        b = current().b
        for value, operand in zip(values, self.operands, strict=False):
            if None in shape_of(value):
                b.extents[value] = tensor.extents(b, operand)
        found, flags = unflatten(self.input_aval, self.inputs, values), flags_in(self.inputs)
        if all(flag is None for flag in flags):
            return found
        return current().register(trees.map_leaves(in_own_type, set_flags(found, flags)))


def _lift(
    block: ir.Block, results: Sequence[ir.Value], shared: Sequence[ir.Value], is_solved: bool
) -> tuple[ir.Operation, list[ir.Value]]:
    """Make a block the body of a new function. Returns it and what the block captured."""
    trace = current()
    with trace.b.at(block):
        trace.b.op("scf.yield", results)
    if is_solved and any(region.is_loop for region in trace.regions):
        hoist_reads(trace.b, block)
    free = walk.free_values([block])
    free = [x for x in free if x not in shared]
    constants = {x: op for x in free if (op := walk.definer(x, "arith.constant")) is not None}
    captured = list(dict.fromkeys([*shared, *(x for x in free if x not in constants)]))
    name = f"derived.{len(walk.body(trace.module).operations)}"
    own = walk.arguments(block)
    function = add_function(trace.module, name, walk.types([*own, *captured]), private=True)
    given = walk.arguments(walk.body(function))
    with Builder(walk.body(function), trace.b.location) as b:
        mapping = dict(zip(captured, given[len(own) :], strict=True))
        for constant in constants.values():
            b.clone(constant, mapping)
        for op in walk.ops(block):
            remap(op, mapping)
        finish_function(b, function, b.splice(block, given[: len(own)]))
    return function, captured


_orders: WeakKeyDictionary[Region, int] = WeakKeyDictionary()


def enclosing_orders() -> dict[Region, int]:
    """The `orders` of each function that is being outlined, from the outermost."""
    return {region: _orders[region] for region in current().regions if region in _orders}


def outline_values(
    call: Callable[[Any, Any], Sequence[ir.Value]],
    inputs: Any,
    others: Any = (),
    *,
    role: str,
    orders: int = 1,
    shared: Sequence[ir.Value] = (),
    threaded: list[Storage] | None = None,
    effects: Effects | None = None,
    is_solved: bool = False,
) -> tuple[ir.Operation, list[ir.Value], list[ir.Value]]:
    """As `outline`, for a call that gives IR values. It captures `shared` first, used or not.

    Returns the function, the flattened inputs, and the values that it captures. `Outlined.threaded`
    is added to `threaded`. Without that list, the function may not write such storages.
    Without `effects`, it may not change objects from outside, other than those in `others`.
    With `is_solved`, it is a solver's equation or step, which captures as little as it can.
    """
    trace, b = current(), current().b
    input_aval = aval_of(inputs, f"an argument of {role}")
    given, made, copies = Flattened(), Flattened(), _Copies(role)
    given.flatten(input_aval, inputs)
    values = given.values
    region = trace.new_region(is_loop=False, types=tuple(walk.types(values)))
    _orders[region] = orders
    own = walk.arguments(region.block)
    b.extents.update(
        (x, tensor.extents(b, y)) for x, y in zip(own, values, strict=True) if None in shape_of(y)
    )
    changes: dict[Slot, Any] = {}
    with trace.uncaught(), trace.inside(region, changes):
        inner = trace.register(
            made.unflatten(input_aval, inputs, iter(own), itertools.repeat(None))
        )
        copies.note(given.arrays, made.arrays)
        results = call(inner, copies.of(others))
        advanced = [x for x in region.before if isinstance(x, Storage) and x.is_threaded]
        advanced = [x for x in advanced if x.last_write > region.start]
        contents = [storage.read() for storage in advanced]
    # Leaving the region has undone its changes. So it has, in effect, had copies of the objects.
    private = set(objects.slots_of_objects([others])) if changes else set()
    changed = (
        [
            slot
            for slot, state in changes.items()
            if slot not in private and slot not in advanced
            if not (isinstance(slot, Storage) and state.time <= region.start)
        ]
        if region.reachable
        else []
    )
    if changed and effects and {*objects.slots_of_objects(trace.containers())}.issuperset(changed):
        with trace.uncaught(), trace.inside(region, changes):
            results, changed = [*results, *effects.export(changed, region.start)], []
    region.closed = True
    if not region.reachable:
        with b.at(region.block):
            b.op("scf.yield")
        b.splice(region.block, values)
        raise Unreachable
    if threaded is not None:
        threaded += advanced
    elif advanced:
        raise CompileError(
            f"{role} draws from a random generator that is made outside it",
            "draw the numbers outside it, or make a generator inside it from a seed",
        )
    if changed:
        raise CompileError(
            f"{role} changes a variable, an array or an object from outside it",
            "pass it as an argument, so that the function gets a copy; return more results instead",
        )
    copies.check()
    function, captured = _lift(
        region.block, [*results, *contents], [*shared, *(x.raw() for x in advanced)], is_solved
    )
    return function, values, captured


def outline(
    call: Callable[[Any, Any], Any],
    inputs: Any,
    others: Any = (),
    *,
    role: str,
    has_aux: bool = False,
    orders: int = 1,
    may_draw: bool = False,
    effects: Effects | None = None,
    is_solved: bool = False,
    keeps_real: bool = False,
) -> Outlined:
    """Trace `call(inputs, others)`, on copies of both, into a function of the flattened inputs.

    `role` names the function in errors, as in "a function that is differentiated". `orders` is how
    many times, at most, the op that runs the function differentiates it. With `may_draw`, it may
    use random generators from outside, and the caller must then call `Outlined.advance`. With
    `keeps_real`, an input or a result that may be real keeps its `real_flag`.
    """
    output: tuple[Any, ...] = ()
    output_avals: list[AbstractValue] = []
    floats: list[int] = []
    flags: list[int | None] = []

    def numbers(inner: Any, rest: Any) -> list[ir.Value]:
        nonlocal output
        found = call(set_flags(inner, flags_in(inputs)) if keeps_real else inner, rest)
        if isinstance(found, Optional):
            current().b.check(found.present, TypeError, "the function returned None")
            found = found.value
        if has_aux and not (isinstance(found, tuple | list) and len(found) == 2):
            raise CompileError(
                "with has_aux, the function must return a pair", "return `(value, aux)`"
            )
        output = tuple(found) if has_aux else (found, None)
        output_avals.extend(aval_of(part, "the function's result") for part in output)
        main, aux = map(flatten, output_avals, output)
        floats.extend(k for k, value in enumerate(main) if info(value).is_differentiable)
        results = [*main, *aux]
        for flag in flags_in(output) if keeps_real else ():
            flags.append(None if flag is None else len(results))
            results += [] if flag is None else [flag]
        return results

    input_aval = aval_of(inputs, f"an argument of {role}")
    threaded: list[Storage] | None = [] if may_draw else None
    function, values, captured = outline_values(
        numbers,
        inputs,
        others,
        role=role,
        orders=orders,
        threaded=threaded,
        effects=effects,
        is_solved=is_solved,
    )
    return Outlined(
        function,
        [*values, *captured],
        input_aval,
        inputs,
        len(values),
        abstract_values.AbstractContainer(tuple, (0, 1), tuple(output_avals)),
        output,
        functions.result_types(function),
        floats,
        threaded or (),
        effects,
        flags,
    )


def _seed(given: Any, like: ir.Value, what: str) -> ir.Value:
    b = current().b
    value = to_ir(given, element_of(like))
    wanted, found = tensor.extents(b, like), tensor.extents(b, value)
    shapes = map(elementwise.show_shape, (found, wanted))
    problem = "a {} has shape {}, but must have {}".format(what, *shapes)
    if len(wanted) != len(found):
        raise CompileError(problem, "give it the shape of the value that it goes with")
    for pair in zip(wanted, found, strict=True):
        elementwise.agree(b, pair, problem)
    return tensor.cast(b, value, shape_of(like)) if wanted else value


def _stacked_seeds(given: TensorList, like: TensorList, what: str) -> list[ir.Value]:
    """The seeds of one stacked list, from another."""
    b, problem = current().b, f"the {what}s are not shaped as their values are"

    def form(aval: AbstractValue) -> Any:
        if isinstance(aval, abstract_values.AbstractContainer):
            return aval.keys, [*map(form, aval.parts)]
        return isinstance(aval, AbstractRagged)

    if form(given.item) != form(like.item):
        raise CompileError(problem, "use the same tuples, lists and dicts")
    found = []
    leaves = map(leaf_avals, (given.item, like.item))
    for own, leaf, seed, value in zip(*leaves, given.buffers, like.buffers, strict=True):
        if isinstance(own, AbstractRagged) and isinstance(leaf, AbstractRagged):
            elementwise.agree(b, [given.count, like.count], problem)
            same: Any = new_array(own.bounds, I64) == new_array(leaf.bounds, I64)
            b.check(to_ir(same.all()), ValueError, problem)
        if info(value).is_differentiable:
            found.append(_seed(new_array(seed, own.element), value, what))
    return found


def seeds_for(given: Any, model: Any, what: str) -> list[ir.Value]:
    """A tangent or a cotangent for each differentiable leaf of `model`."""
    found = []
    given, model = objects.opened(given), objects.opened(model)

    def visit(leaf: Any, seed: Any) -> None:
        if all(isinstance(x, TensorList) and x.is_full for x in (leaf, seed)):
            return found.extend(_stacked_seeds(seed, leaf, what))
        if merged_values.tensor_list_of([leaf]) or isinstance(leaf, Optional):
            raise CompileError(
                f"a {what} needs a value of fixed structure", "stack the list into an array"
            )
        if isinstance(
            abstract_values.abstract(leaf), AbstractScalar | AbstractArray
        ) and is_differentiable(dtype_of(leaf)):
            seeds = (
                split(seed if is_scalar(seed) else asarray(seed)) if is_complex(leaf) else [seed]
            )
            for own, part in zip(seeds, split(leaf) if is_complex(leaf) else [leaf], strict=True):
                found.append(_seed(own, to_ir(part), what))

    try:
        trees.map_leaves(visit, model, given)
    except ValueError as error:
        raise CompileError(
            f"the {what}s are not nested as their values are: {error}",
            "use the same tuples, lists and dicts",
        ) from None
    return found
