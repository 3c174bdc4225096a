"""Tracing a function that has a custom rule.

Each enclosing derivative applies one level of rules, and the next one meets the calls that those
rules make. So rules are traced to the depth of the enclosing derivatives, which terminates even if
each rule calls a new function.
"""

from __future__ import annotations

import ast
import copy
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from mlir import ir

from loopgrad import staging
from loopgrad.errors import CompileError, Span
from loopgrad.frontend.library.native import materialize
from loopgrad.frontend.syntax.frames import Closure, Partial
from loopgrad.frontend.syntax.source import Definition
from loopgrad.frontend.tracer.complex_values import flags_in, real_flag, set_flags
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.dispatch import traces
from loopgrad.frontend.tracer.hints import explain
from loopgrad.frontend.tracer.outlining import (
    aval_of,
    enclosing_orders,
    flatten,
    outline,
    outline_values,
    unflatten,
)
from loopgrad.frontend.tracer.trace import Unreachable, current
from loopgrad.frontend.tracer.unions import flag_of
from loopgrad.frontend.tracer.values import Traced
from loopgrad.frontend.transforms import conjugation, plain_calls, rule_values
from loopgrad.frontend.transforms.rule_values import (
    as_derivative,
    checked_derivative,
    checked_value,
    copied,
    floats_of,
    map_tree,
    with_floats,
    with_plain_lists,
)
from loopgrad.ir import enums, functions, generic, tensor, walk
from loopgrad.ir.builder import Attributes
from loopgrad.ir.passes import location_of
from loopgrad.ir.types import integers_attr
from loopgrad.staging.custom_rules import CustomJvp, CustomVjp, EnclosingRegion
from loopgrad.support import trees

_RULE = "a custom rule"
_MAX_INNER_DERIVATIVES = 12
"""How deep the derivatives that rules themselves take can nest."""


@traces(EnclosingRegion)
def _enclosing_region(*_: Any) -> Any:
    return current().innermost


def _unwrapped(function: Any) -> Any:
    while isinstance(function, staging.Staged | CustomJvp | CustomVjp):
        function = function._program if isinstance(function, staging.Staged) else function.function
    return function


def _definition(function: Any) -> tuple[Span, ...]:
    function = _unwrapped(function)
    if isinstance(function, Partial):
        return _definition(function.function)
    if not isinstance(function, Closure) or function.is_ours:
        return ()
    return (Span(function.original.__code__.co_filename, function.node.lineno),)


@functools.lru_cache(maxsize=4096)
def _returning_arguments(node: Definition) -> Definition:
    """A definition with the same parameters, which just returns its positional arguments."""
    listed, made = node.args, copy.copy(node)
    items: list[ast.expr] = [ast.Name(x.arg, ast.Load()) for x in listed.posonlyargs + listed.args]
    if listed.vararg:
        items.append(ast.Starred(ast.Name(listed.vararg.arg, ast.Load()), ast.Load()))
    value = ast.Tuple(items, ast.Load())
    if isinstance(made, ast.Lambda):
        made.body = value
    else:
        made.body = [ast.Return(value)]
    return ast.fix_missing_locations(made)


def _by_position(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any], list[str]]:
    """Bind a call. Returns the positional arguments, the other keywords, and the former's names."""
    function = _unwrapped(function)
    if isinstance(function, Partial):
        skipped = len(function.args)
        given = [*function.args, *args], function.kwargs | kwargs
        found, keywords, names = _by_position(function.function, *given)
        if function.kwargs:  # Binding here would pass those keywords twice.
            return list(args), kwargs, names[skipped:]
        return found[skipped:], keywords, names[skipped:]
    if not isinstance(function, Closure):
        return list(args), kwargs, []
    listed = function.node.args
    binder = Closure(
        _returning_arguments(function.node), function.original, function.parent, function.defaults
    )
    named = [each.arg for each in listed.args]
    keywords = {name: value for name, value in kwargs.items() if name not in named}
    names = [each.arg for each in listed.posonlyargs] + named
    return list(current().call(binder, args, kwargs)), keywords, names


def _stopped(leaf: Any) -> Any:
    is_active = isinstance(leaf, Traced) and rule_values.is_differentiable(leaf)
    return current().call(staging.StopGradient(), (leaf,), {}) if is_active else leaf


def _pair(output: Any, rule: str, shape: str) -> tuple[Any, Any]:
    output = materialize(output, f"the result of {rule}")
    if not (isinstance(output, tuple | list) and len(output) == 2):
        shown = rule_values.shown(output)
        raise CompileError(f"{rule} must return a pair, not {shown}", f"return `{shape}`")
    return output[0], output[1]


def _trace_rule(rule: Any, code: Callable[[], Any], types: Callable[[], Sequence[ir.Type]]) -> Any:
    """Trace a rule, pointing its errors at it. If it always raises, return dummies of `types`."""
    try:
        return code()
    except Unreachable:
        return [tensor.blank(current().b, type_) for type_ in types()]
    except (CompileError, TypeError) as error:
        refusal = error if isinstance(error, CompileError) else explain(error)
        refusal.trace = refusal.trace or _definition(rule)
        raise refusal from None


class _Call:
    """One call. Only its floating-point leaves are inputs, so that the others can decide shapes."""

    def __init__(self, program: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.program = program
        given, self._keywords, names = _by_position(program.function, args, kwargs)
        numbers: dict[int | str, int] = {name: k for k, name in enumerate(names)}
        numbers |= {k: k % len(given) for k in range(-len(given), len(given))}
        if missing := [each for each in program.nondiff if each not in numbers]:
            raise CompileError(
                f"the argument {missing[0]!r} is marked as not differentiable, but the call has "
                "no such positional argument",
                "correct nondiff_argnums or nondiff_argnames",
            )
        self._places = sorted({numbers[each] for each in program.nondiff})
        self.fixed = tuple(given[k] for k in self._places)
        if isinstance(program, CustomJvp):
            self.fixed = map_tree(_stopped, self.fixed)
        self.numbers = [k for k in range(len(given)) if k not in self._places]
        self.primals = copied(with_plain_lists(tuple(given[k] for k in self.numbers)))
        self.floats = floats_of(self.primals)
        self.callee = outline(
            self._body, self.floats, role="a function with a rule", orders=0, keeps_real=True
        )
        self.captured = self.callee.operands[self.callee.count :]

    def _body(self, floats: Sequence[Any], _: Any) -> Any:
        plain_calls.note_body(self.program.function)
        return with_plain_lists(self.run(self.program.function, floats))

    def run(self, function: Any, floats: Sequence[Any]) -> Any:
        """Call a function or rule that takes the call's arguments, with `floats` substituted."""
        args = list(with_floats(self.primals, floats))
        for place, value in zip(self._places, copied(self.fixed), strict=True):
            args.insert(place, value)
        return current().call(function, args, self.keywords)

    @property
    def keywords(self) -> dict[str, Any]:
        return {name: copied(value) for name, value in self._keywords.items()}

    def as_value(self, given: Any, rule: str) -> tuple[list[ir.Value], Any]:
        """Check the primal value that a rule returns. Returns its IR values, and their tree."""
        model = self.callee.output[0]
        values = checked_value(given, model, f"the value from {rule}")
        value = unflatten(self.callee.output_aval.parts[0], model, values)

        def add_flag(own: Any, leaf: Any) -> None:
            if real_flag(own) is not None:
                values.append(to_ir(flag_of(leaf)))

        if any(k is not None for k in self.callee.flags):
            trees.map_leaves(add_flag, model, with_plain_lists(given))
        return values, value

    def outline_rule(self, code: Callable[[Any], Sequence[ir.Value]], inputs: Any) -> ir.Attribute:
        function, _, self.captured = outline_values(
            lambda inner, _: code(inner), inputs, role=_RULE, orders=-1, shared=self.captured
        )
        return functions.symbol(function)

    def emit(self, name: str, attributes: Attributes, place: Sequence[Span]) -> Any:
        b, callee = current().b, self.callee
        operands = [*callee.operands[: callee.count], *self.captured]
        for value in operands[len(callee.operands) :]:  # Only the rule uses these.
            walk.body(callee.function).add_argument(value.type, b.location)
        signature = ir.FunctionType.get(walk.types(operands), callee.types)
        callee.function.attributes["function_type"] = ir.TypeAttr.get(signature)
        every = {"callee": callee.symbol, "wrt": integers_attr(range(callee.count)), **attributes}
        with b.at(b.ip):
            b.location = location_of(place[-1]) if place else b.location
            op = b.op(name, operands, callee.types, every)
        return copied(callee.rebuild(walk.results(op))[0])


def _or_zeros(found: Sequence[ir.Value | None], floats: Sequence[Any]) -> list[ir.Value]:
    pairs = zip(found, flatten(aval_of(floats, "the value"), floats), strict=True)
    return [generic.zeros_like(current().b, x) if t is None else t for t, x in pairs]


def _sum_of_parts(call: _Call, primals: Any, tangents: Any) -> tuple[Any, Any]:
    trace, parts = current(), call.program.parts
    if len(parts) != len(primals):
        raise CompileError(
            f"defjvps was given {len(parts)} rules, but the call has {len(primals)} arguments",
            "give one for each argument, or None for a derivative of zero",
        )
    value, terms = trace.call(call.program, primals, call.keywords), []
    for k, part in enumerate(parts):
        if part is not None and floats_of(primals[k]):
            term = trace.call(part, (tangents[k], *copied((value, *primals))), call.keywords)
            found = checked_derivative(term, value, f"the tangent from the rule of argument {k}")
            floats = floats_of(value)
            terms.append(unflatten(aval_of(floats, "the value"), floats, _or_zeros(found, floats)))
    totals = [functools.reduce(operator.add, column) for column in zip(*terms, strict=True)]
    return value, as_derivative(value, totals) if terms else None


def _jvp_rule(call: _Call) -> Attributes:
    program, types = call.program, call.callee.types

    def code(tangents: Sequence[Any], floats: Sequence[Any]) -> list[ir.Value]:
        floats = set_flags(floats, flags_in(call.floats))
        given = with_floats(call.primals, floats), as_derivative(call.primals, tangents)
        if program.rule is None:
            output = _sum_of_parts(call, *given)
        else:
            output = current().call(program.rule, (*copied(call.fixed), *given), call.keywords)
        value, tangent = _pair(output, "the jvp rule", "(value, tangent)")
        values, value = call.as_value(value, "the jvp rule")
        found = checked_derivative(tangent, value, "the tangent from the jvp rule")
        return [*values, *_or_zeros(found, floats_of(value))]

    def traced(inner: Any) -> Any:
        results = [*types, *(type_ for k, type_ in enumerate(types) if k in call.callee.floats)]
        return _trace_rule(program.rule, lambda: code(*inner), lambda: results)

    return {"rule": call.outline_rule(traced, (copied(call.floats), call.floats))}


def _vjp_rule(call: _Call) -> Attributes:
    program, made = call.program, {}

    def backward(value: Any, residuals: Any, primals: Any, cotangents: Any) -> list[ir.Value]:
        given = (
            *copied((*call.fixed, residuals)),
            as_derivative(value, conjugation.conjugate(cotangents)),
        )
        output = materialize(
            with_plain_lists(current().call(program.pullback, given, {})), "the bwd rule's result"
        )
        if not (isinstance(output, tuple | list) and len(output) == len(primals)):
            raise CompileError(
                f"the bwd rule must return a tuple of {len(primals)}, with a cotangent for each "
                f"differentiable argument, not {rule_values.shown(output)}",
                "write `(g,)` for one argument, and None for a cotangent of zero",
            )
        found = [
            each
            for k, cotangent, primal in zip(call.numbers, output, primals, strict=True)
            for each in checked_derivative(cotangent, primal, f"the cotangent of argument {k}")
        ]
        found = conjugation.conjugated(call.callee.input_aval, found)
        made["wrt"] = integers_attr([k for k, t in enumerate(found) if t is not None])
        if zero := [k for k, t in enumerate(found) if t is None]:
            made["zero"] = integers_attr(zero)
        return [t for t in found if t is not None]

    def forward(floats: Sequence[Any]) -> list[ir.Value]:
        primals = with_floats(call.primals, set_flags(floats, flags_in(call.floats)))
        output = call.run(program.rule, floats)
        value, residuals = _pair(output, "the fwd rule", "(value, residuals)")
        values, value = call.as_value(value, "the fwd rule")
        # The bwd rule is traced inside the fwd rule, so that it can use anything that the fwd rule
        # has made, even a function.
        pullback, _, used = outline_values(
            lambda cotangents, _: _trace_rule(
                program.pullback,
                lambda: backward(value, residuals, primals, cotangents),
                lambda: walk.types(call.callee.operands[: call.callee.count]),
            ),
            floats_of(value),
            role=_RULE,
            orders=0,
        )
        made["pullback"] = functions.symbol(pullback)
        return [*values, *used]

    def refuse() -> Sequence[ir.Type]:
        raise CompileError(
            "the fwd rule always raises an exception", "correct it", _definition(program.rule)
        )

    def traced(floats: Any) -> Any:
        return _trace_rule(program.rule, lambda: forward(floats), refuse)

    return {"rule": call.outline_rule(traced, call.floats), **made}


def _check_rule(program: CustomJvp | CustomVjp, kind: str, orders: Sequence[int]) -> None:
    if program.rule is None and getattr(program, "parts", None) is None:
        raise CompileError(f"this custom_{kind} function has no rule", f"call `.def{kind}`")
    if sum(orders) <= 0:
        raise CompileError(
            f"this custom_{kind} function is differentiated from outside the `lg.vjp` whose rules "
            "call it",
            "move the call of `lg.vjp` into the function that is differentiated",
        )
    if sum(n > 0 for n in itertools.dropwhile(lambda n: n >= 0, orders)) > _MAX_INNER_DERIVATIVES:
        raise CompileError(
            "a custom rule differentiates its own function, which needs that rule again",
            "differentiate the undecorated function in the rule",
        )


@traces(CustomJvp)
@traces(CustomVjp)
def _custom(program: CustomJvp | CustomVjp, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if plain_calls.is_plain(program):
        return plain_calls.call(program, args, kwargs)
    orders = list(enclosing_orders().values())
    kind, rule = ("jvp", _jvp_rule) if isinstance(program, CustomJvp) else ("vjp", _vjp_rule)
    call, place = _Call(program, args, kwargs), tuple(current().spans) or _definition(program)
    try:
        _check_rule(program, kind, orders)
        attributes = dict(rule(call))
    except CompileError as error:  # It matters only if a derivative reaches this call.
        text = f"{error.message}\n{error.hint or ''}"
        attributes, place = {"refusal": ir.StringAttr.get(text)}, error.trace or place
    if isinstance(program, CustomVjp) and (program.is_transparent or min(orders) < 0):
        source = "callee" if program.is_transparent else "pullback"
        attributes["tangents"] = enums.attribute("diff.tangents", source)
    return call.emit(f"diff.custom_{kind}", attributes, place)
