"""The pass that expands derivative requests."""

from __future__ import annotations

from mlir import ir

from loopgrad.autodiff.activity import active_values
from loopgrad.autodiff.forward import Forward
from loopgrad.autodiff.prepare import expand_into_loops, sink_reshapes
from loopgrad.autodiff.reverse import Reverse
from loopgrad.ir import traits, walk
from loopgrad.ir.builder import Builder, add_function, finish_function
from loopgrad.ir.passes import InvalidIR, Pass, option
from loopgrad.ir.types import info, integers_attr
from loopgrad.transforms.normalize import require_normal_form
from loopgrad.transforms.simplify import simplify


def _derive(module: ir.Operation, request: ir.Operation, callee: ir.Operation) -> ir.Operation:
    """A new function that takes a request's operands and gives its results."""
    function = add_function(module, "", walk.types(walk.operands(request)), private=True)
    entry, count = walk.body(function), len(walk.body(callee).arguments)
    given = walk.arguments(entry)
    with Builder(entry, request.location) as b:
        finish_function(b, function, b.inline(walk.body(callee), given[:count]))
    simplify(function)

    is_forward, end = request.name == "diff.jvp", walk.terminator(entry)
    inputs = [given[k] for k in walk.integers(request, "wrt")]
    chosen = [0] if request.name == "diff.grad" else walk.integers(request, "of")

    def outputs() -> list[ir.Value]:  # Rewriting a loop renames its results.
        return [end.operands[k] for k in chosen]

    with Builder(entry, request.location) as b:
        sink_reshapes(b, entry)
    active = active_values(entry, inputs, outputs())
    with Builder(entry, request.location) as b:
        expanded = expand_into_loops(b, entry, active, gathers=not is_forward)
    if expanded:
        active = active_values(entry, inputs, outputs())
    code = walk.ops(entry)[:-1]
    with Builder(entry, request.location) as b:
        with b.before(end):
            seeds = [b.like(1, end.operands[0])] if request.name == "diff.grad" else given[count:]
            if is_forward:
                forward = Forward(b, active, dict(zip(inputs, seeds, strict=True)))
                forward.run(code)
                found = [forward.of(value) for value in outputs()]
            else:
                reverse = Reverse(b, active)
                for value, seed in zip(outputs(), seeds, strict=True):
                    reverse.cotangents.add(value, seed)
                reverse.run(code)
                sums = {value: reverse.cotangents.take(value) for value in dict.fromkeys(inputs)}
                found = [sums[value] for value in inputs]
            finish_function(b, function, [*walk.operands(end), *found])
        b.discard(end)
    return function


def expand_requests(module: ir.Operation) -> None:
    """Expand every request, innermost first, and remove the private functions left unused."""
    functions = walk.functions(module)
    finished: dict[ir.Operation, bool] = {}
    callees = set()

    def expand(function: ir.Operation) -> None:
        finished[function] = False
        requests = [op for op in walk.nested(walk.body(function)) if op.name in traits.REQUESTS]
        for request in requests:
            callee = functions.get(request.attributes["callee"].value)
            if callee is None or finished.get(callee) is False:
                raise InvalidIR(request, "the callee must have a body, and must not be recursive")
            if callee not in finished:
                expand(callee)
            callees.add(callee)
            derived = _derive(module, request, callee)
            with Builder(walk.body(function), function.location) as b, b.before(request):
                b.replace(request, b.splice(walk.body(derived), walk.operands(request)))
            derived.erase()
        finished[function] = True

    for function in functions.values():
        if function not in finished:
            expand(function)
    for function in functions.values():
        if function in callees and walk.visibility(function) == "private":
            function.erase()
        else:
            simplify(function)


class Differentiate(Pass):
    """Expand `diff.grad`, `diff.vjp` and `diff.jvp` into loops, branches and tapes.

    With `func=f`, first add `@f_grad`. It takes the arguments of `@f`, and gives the gradient of
    the first result by each argument in `wrt`. Run it again with `func=f_grad` for the next order.
    """

    name = "differentiate"
    func: str = option("", "A function to add the gradient of")
    wrt: str = option("0", "The numbers of its arguments to differentiate by, with commas")

    def run(self, module: ir.Operation) -> None:
        require_normal_form(module)
        if self.func:
            self._add_gradient(module)
        expand_requests(module)

    def _add_gradient(self, module: ir.Operation) -> None:
        function, name = walk.functions(module).get(self.func), f"{self.func}_grad"
        if function is None:
            raise InvalidIR(module, f"there is no function @{self.func} with a body")
        if name in ir.SymbolTable(module):
            raise InvalidIR(function, f"@{name} exists already")
        inputs = walk.arguments(walk.body(function))
        outputs = walk.operands(walk.terminator(walk.body(function)))
        if not outputs or info(outputs[0]).kind != "scalar" or not info(outputs[0]).is_float:
            raise InvalidIR(function, "the first result must be a floating-point scalar")
        floats = [str(k) for k, value in enumerate(inputs) if info(value).is_float]
        wanted = [text.strip() for text in self.wrt.split(",")]
        if not set(wanted) <= set(floats) or len(set(wanted)) < len(wanted):
            listed = ", ".join(floats) or "there are none"
            raise InvalidIR(function, f"wrt must list distinct floating-point arguments: {listed}")
        numbers = [int(text) for text in wanted]
        gradient = add_function(module, name, walk.types(inputs))
        with Builder(walk.body(gradient), function.location) as b:
            request = b.op(
                "diff.grad",
                walk.arguments(walk.body(gradient)),
                walk.types([*outputs, *(inputs[k] for k in numbers)]),
                {"callee": ir.FlatSymbolRefAttr.get(self.func), "wrt": integers_attr(numbers)},
            )
            finish_function(b, gradient, walk.results(request)[len(outputs) :])
