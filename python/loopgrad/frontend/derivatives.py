"""Derivatives taken inside a trace.

The function is traced into a function of its own, which takes all that it captures as further
arguments. A request on that is the only trace of the derivative until --differentiate runs.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mlir import ir

from loopgrad import _programs, _tree
from loopgrad.errors import CompileError
from loopgrad.frontend import forms
from loopgrad.frontend.crossing import Parts
from loopgrad.frontend.forms import ArrayForm, Form, Optional, Poison, ScalarForm
from loopgrad.frontend.storage import Storage
from loopgrad.frontend.trace import Slot, Unreachable, current
from loopgrad.frontend.values import Array, Traced, dtype_of, new_array, to_ir
from loopgrad.ir import generic, tensor, walk
from loopgrad.ir.builder import Builder, add_function, finish_function, remap
from loopgrad.ir.types import element_of, info, integers_attr, segments, shape_of
from loopgrad.ops import elementwise


def _take_apart(form: Form, value: Any) -> list[ir.Value]:
    parts = Parts()
    parts.add(form, value)
    return parts.values


def _put_together(form: Form, model: Any, values: Sequence[ir.Value]) -> Any:
    return current().register(Parts().build(form, model, iter(values), itertools.repeat(None)))


def _form_of(value: Any, what: str) -> Form:
    form = forms.general(value)
    if isinstance(form, forms.Conflict):
        shown = f"{form.first} or {form.second}" if isinstance(value, Poison) else form.first
        raise CompileError(
            f"{what} is {shown}", "use arrays and numbers, or tuples, lists and dicts of them"
        )
    return form


class _Copies:
    """Gives a function arguments of its own, so that it cannot change the caller's."""

    def __init__(self) -> None:
        self._arrays: list[tuple[Storage, Storage]] = []
        """The storage of each original, and of its copy."""
        self._containers: dict[int, Any] = {}

    def note(self, originals: Sequence[Array], copies: Sequence[Array]) -> None:
        self._arrays += [(x.storage, y.storage) for x, y in zip(originals, copies, strict=True)]

    def of(self, value: Any) -> Any:
        if isinstance(value, Array):
            copy = new_array(value.read())
            self.note([value], [copy])
            return copy
        if not _tree.is_container(value) or isinstance(value, _programs.PROGRAMS):
            return value
        if id(value) not in self._containers:
            keys = _tree.keys(value)
            made = _tree.build(type(value), keys, [self.of(value[k]) for k in keys])
            self._containers[id(value)] = current().register(made)
        return self._containers[id(value)]

    def check(self) -> None:
        """Refuse if a write to a copy would have been seen through another name."""
        for original, copy in self._arrays:
            if not copy.first_write:
                continue
            others = [other for other, its in self._arrays if its is not copy]
            for each in (original, *original.partners):
                each.must_be_apart, each.written_at = True, each.written_at or copy.written_at
                if each in others or each.last_read > copy.first_write:
                    raise CompileError(
                        "a function that is differentiated writes to an argument that shares "
                        "memory with another argument, or with an array from outside it",
                        "pass a copy of it",
                        (copy.written_at,) if copy.written_at else (),
                    )


@dataclass
class _Outlined:
    function: ir.Operation
    operands: list[ir.Value]
    input_form: Form
    inputs: Any
    count: int
    """How many of the operands, from the first, are differentiated by."""
    output_form: forms.GroupForm
    output: Any
    """A pair of the value and the auxiliary data."""
    types: list[ir.Type]
    floats: list[int]
    """The results that are the value's floating-point leaves."""

    def request(
        self, name: str, seeds: Sequence[ir.Value], types: Sequence[ir.Type]
    ) -> tuple[Any, list[ir.Value]]:
        """The function's output, and the derivatives."""
        callee = ir.FlatSymbolRefAttr.get(self.function.attributes["sym_name"].value)
        attributes = {"callee": callee, "wrt": integers_attr(range(self.count))}
        if name != "diff.grad":
            attributes |= segments(self.operands, seeds) | {"of": integers_attr(self.floats)}
        found = walk.results(
            current().b.op(name, [*self.operands, *seeds], [*self.types, *types], attributes)
        )
        return self.rebuild(found[: len(self.types)]), found[len(self.types) :]

    def rebuild(self, results: Sequence[ir.Value]) -> Any:
        return _put_together(self.output_form, self.output, results)

    def as_inputs(self, values: Sequence[ir.Value]) -> Any:
        b = current().b
        for value, operand in zip(values, self.operands, strict=False):
            if None in shape_of(value):
                b.extents[value] = tensor.extents(b, operand)
        return _put_together(self.input_form, self.inputs, values)


def _lift(block: ir.Block, results: Sequence[ir.Value]) -> tuple[ir.Operation, list[ir.Value]]:
    """Make a block the body of a new function. Returns it and what the block captured."""
    trace = current()
    with trace.b.at(block):
        trace.b.op("scf.yield", results)
    free = walk.free_values([block])
    constants = [value for value in free if walk.definer(value, "arith.constant") is not None]
    captured = [value for value in free if value not in set(constants)]
    name = f"derived.{len(walk.body(trace.module).operations)}"
    own = walk.arguments(block)
    function = add_function(trace.module, name, walk.types([*own, *captured]), private=True)
    given = walk.arguments(walk.body(function))
    with Builder(walk.body(function), trace.b.location) as b:
        mapping = dict(zip(captured, given[len(own) :], strict=True))
        for value in constants:
            b.clone(walk.definer(value), mapping)
        for op in walk.ops(block):
            remap(op, mapping)
        finish_function(b, function, b.splice(block, given[: len(own)]))
    return function, captured


def _outline(call: Callable[[Any, Any], Any], inputs: Any, others: Any, has_aux: bool) -> _Outlined:
    """Trace `call` on copies of the inputs to differentiate by, and of the other arguments."""
    trace, b = current(), current().b
    input_form = _form_of(inputs, "an argument to differentiate by")
    given, made, copies = Parts(), Parts(), _Copies()
    given.add(input_form, inputs)
    values = given.values
    if not values or not all(info(value).is_float for value in values):
        raise CompileError(
            "an argument to differentiate by must hold floating-point numbers, and nothing else",
            "pass floats such as `1.0` and float arrays, alone or in tuples, named tuples, lists "
            "and dicts; or choose other arguments with `argnums`",
        )
    region = trace.new_region(is_loop=False, types=tuple(walk.types(values)))
    own = walk.arguments(region.block)
    b.extents.update(
        (x, tensor.extents(b, y)) for x, y in zip(own, values, strict=True) if None in shape_of(y)
    )
    changes: dict[Slot, Any] = {}
    with trace.inside(region, changes):
        inner = trace.register(made.build(input_form, inputs, iter(own), itertools.repeat(None)))
        copies.note(given.arrays, made.arrays)
        output = call(inner, copies.of(others))
        copies.check()
        if isinstance(output, Optional):
            b.check(output.present, TypeError, "the function returned None")
            output = output.value
        if has_aux and not (isinstance(output, tuple | list) and len(output) == 2):
            raise CompileError(
                "with has_aux, the function must return a pair", "return `(value, aux)`"
            )
        output = tuple(output) if has_aux else (output, None)
        forms_ = [_form_of(part, "the function's result") for part in output]
        main, rest = map(_take_apart, forms_, output)
    region.closed = True
    if not region.reachable:
        with b.at(region.block):
            b.op("scf.yield")
        b.splice(region.block, values)
        raise Unreachable
    if any(
        not isinstance(slot, Storage) or state.time > region.start
        for slot, state in changes.items()
    ):
        raise CompileError(
            "a function that is differentiated changes a variable or an array from outside it",
            "pass the array as an argument, or write to a copy; return more with `has_aux`",
        )
    function, captured = _lift(region.block, [*main, *rest])
    floats = [k for k, value in enumerate(main) if info(value).is_float]
    output_form = forms.GroupForm(tuple, (0, 1), tuple(forms_))
    types = walk.types([*main, *rest])
    return _Outlined(
        function,
        [*values, *captured],
        input_form,
        inputs,
        len(values),
        output_form,
        output,
        types,
        floats,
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


def _seeds(given: Any, model: Any, what: str) -> list[ir.Value]:
    """A tangent or a cotangent for each floating-point leaf of `model`."""
    found = []

    def visit(leaf: Any, seed: Any) -> None:
        if forms.rows_of([leaf]) or isinstance(leaf, Optional):
            raise CompileError(
                f"a {what} needs a value of fixed structure", "stack the list into an array"
            )
        if isinstance(forms.general(leaf), ScalarForm | ArrayForm) and dtype_of(leaf).kind == "f":
            found.append(_seed(seed, to_ir(leaf), what))

    try:
        _tree.map_leaves(visit, model, given)
    except ValueError as error:
        raise CompileError(
            f"the {what}s are not nested as their values are: {error}",
            "use the same tuples, lists and dicts",
        ) from None
    return found


def _gradient(program: _programs.Gradient, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    numbers = (program.argnums,) if isinstance(program.argnums, int) else program.argnums
    if not all(-len(args) <= k < len(args) for k in numbers):
        raise CompileError(
            f"argnums is {program.argnums}, but the call has {len(args)} positional arguments",
            "pass the arguments to differentiate by as positional ones",
        )
    positions = list(dict.fromkeys(k % len(args) for k in numbers))

    def call_with(chosen: Any, others: Any) -> Any:
        every = others[0] | dict(zip(positions, chosen, strict=True))
        return current().call(program.function, [every[k] for k in range(len(args))], others[1])

    rest = {k: value for k, value in enumerate(args) if k not in positions}
    chosen = tuple(args[k] for k in positions)
    outlined = _outline(call_with, chosen, (rest, kwargs), program.has_aux)
    form = outlined.output_form.parts[0]
    is_scalar = isinstance(form, ScalarForm) or (isinstance(form, ArrayForm) and not form.shape)
    if not is_scalar or outlined.floats != [0]:
        shown = "None" if outlined.output[0] is None else forms.show(form)
        raise CompileError(
            f"grad needs a function that returns a floating-point scalar, not {shown}",
            "reduce it with `np.sum`, use `has_aux=True` for further results, or use `lg.vjp`",
        )
    (value, aux), found = outlined.request(
        "diff.grad", [], walk.types(outlined.operands[: outlined.count])
    )
    by_position = dict(zip(positions, outlined.as_inputs(found), strict=True))
    gradients = tuple(by_position[k % len(args)] for k in numbers)
    gradient = gradients[0] if isinstance(program.argnums, int) else gradients
    if program.with_value:
        return (value, aux) if program.has_aux else value, gradient
    return (gradient, aux) if program.has_aux else gradient


def _outline_all(program: _programs.Jvp | _programs.Vjp, primals: Any) -> _Outlined:
    outlined = _outline(
        lambda xs, _: current().call(program.function, xs, {}), tuple(primals), (), program.has_aux
    )
    if not outlined.floats:
        raise CompileError(
            "the function has no floating-point result to differentiate",
            "return a float or a float array",
        )
    return outlined


def _jvp(program: _programs.Jvp, primals: Any, tangents: Any) -> Any:
    b, outlined = current().b, _outline_all(program, primals)
    seeds = _seeds(tuple(tangents), tuple(primals), "tangent")
    (value, aux), found = outlined.request(
        "diff.jvp", seeds, [outlined.types[k] for k in outlined.floats]
    )
    form, source = outlined.output_form.parts[0], iter(found)
    # The count of a list and the flag of an optional value are structure, which the tangent shares.
    numbers = {to_ir(x) for x in _tree.leaves(value) if isinstance(x, Traced)}
    moved = [
        next(source) if info(x).is_float else generic.zeros_like(b, x) if x in numbers else x
        for x in _take_apart(form, value)
    ]
    tangent = _put_together(form, value, moved)
    return (value, tangent, aux) if program.has_aux else (value, tangent)


@dataclass
class Pullback:
    _outlined: _Outlined
    _value: Any
    _shown = "a pullback"

    def __call__(self, cotangent: Any) -> Any:
        outlined = self._outlined
        seeds = _seeds(cotangent, self._value, "cotangent")
        _, found = outlined.request(
            "diff.vjp", seeds, walk.types(outlined.operands[: outlined.count])
        )
        return outlined.as_inputs(found)


def _vjp(program: _programs.Vjp, primals: Any) -> Any:
    outlined = _outline_all(program, primals)
    results = current().b.inline(walk.body(outlined.function), outlined.operands)
    value, aux = outlined.rebuild(results)
    pullback = Pullback(outlined, outlined.rebuild(results)[0])
    return (value, pullback, aux) if program.has_aux else (value, pullback)


def _stop_gradient(value: Any) -> Any:
    b, form = current().b, _form_of(value, "the argument of stop_gradient")
    values = _take_apart(form, value)
    stopped = [b.value("diff.stop_gradient", [x]) if info(x).is_float else x for x in values]
    b.extents.update(
        (y, tensor.extents(b, x))
        for x, y in zip(values, stopped, strict=True)
        if None in shape_of(x)
    )
    return _put_together(form, value, stopped)


def call(program: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if isinstance(program, _programs.Gradient):
        return _gradient(program, args, kwargs)
    if isinstance(program, _programs.Jvp):
        return _jvp(program, *args)
    return _vjp(program, args) if isinstance(program, _programs.Vjp) else _stop_gradient(*args)
