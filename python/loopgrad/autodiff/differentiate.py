"""The pass that expands derivative ops."""

from __future__ import annotations

from mlir import ir

from loopgrad.autodiff.expander import Expander, LowerComposites
from loopgrad.ir import marks, traits, walk
from loopgrad.ir.builder import Builder, add_function, finish_function
from loopgrad.ir.passes import InvalidIR, Pass, option
from loopgrad.ir.types import info, integers_attr
from loopgrad.transforms.normalize import require_normal_form


class Differentiate(Pass):
    """Expand `diff.grad`, `diff.vjp` and `diff.jvp` into loops, branches and tapes.

    The other ops of `diff` that have a callee are expanded too, since any may nest in any other.

    With `func=f`, first add `@f_grad`. It takes the arguments of `@f`, and gives the gradient of
    the first result by each argument in `wrt`. Run it again with `func=f_grad` for the next order.
    """

    name = "differentiate"
    func: str = option("", "A function to add the gradient of")
    wrt: str = option("0", "The numbers of its arguments to differentiate by, with commas")
    keep: str = option("", "Ops to leave once nothing differentiates them, as in `grad,vjp`")
    memory: int = option(
        0, "A soft budget in bytes, for the derivative ops that have none; 0 for none"
    )
    target: str = option("cpu", "The hardware description whose cache taped segments must suit")
    profile: bool = option(False, "Mark stored and recomputed values, for `--count-residuals`")
    choices: str = option("", "The chip, and the choices that are stored or forced")

    def run(self, module: ir.Operation) -> None:
        require_normal_form(module)
        if self.profile:
            module.attributes[marks.PROFILED] = ir.UnitAttr.get()
        if self.func:
            self._add_gradient(module)
        kept = {f"diff.{name.strip()}" for name in self.keep.split(",")}
        expander = Expander(module, self.target, self.choices)
        expander.run(lambda op: op.name not in kept, self.memory)

    def _add_gradient(self, module: ir.Operation) -> None:
        function, name = walk.functions(module).get(self.func), f"{self.func}_grad"
        if function is None:
            raise InvalidIR(module, f"there is no function @{self.func} with a body")
        if name in ir.SymbolTable(module):
            raise InvalidIR(function, f"@{name} exists already")
        inputs = walk.arguments(walk.body(function))
        outputs = walk.operands(walk.terminator(walk.body(function)))
        if (
            not outputs
            or info(outputs[0]).kind != "scalar"
            or not info(outputs[0]).is_differentiable
        ):
            raise InvalidIR(function, "the first result must be a floating-point scalar")
        floats = [str(k) for k, value in enumerate(inputs) if info(value).is_differentiable]
        wanted = [text.strip() for text in self.wrt.split(",")]
        if not set(wanted) <= set(floats) or len(set(wanted)) < len(wanted):
            listed = ", ".join(floats) or "there are none"
            raise InvalidIR(function, f"wrt must list distinct floating-point arguments: {listed}")
        numbers = [int(text) for text in wanted]
        gradient = add_function(module, name, walk.types(inputs))
        with Builder(walk.body(gradient), function.location) as b:
            diff_op = b.op(
                "diff.grad",
                walk.arguments(walk.body(gradient)),
                walk.types([*outputs, *(inputs[k] for k in numbers)]),
                {"callee": ir.FlatSymbolRefAttr.get(self.func), "wrt": integers_attr(numbers)},
            )
            finish_function(b, gradient, walk.results(diff_op)[len(outputs) :])


class ScheduleReplay(LowerComposites):
    """Expand the derivative ops that have a `memory` budget, or a `diff.checkpoint` under them.

    Each loop becomes a function that runs a range of its steps, with or without taping. A
    `diff.budget` decides at run time which ranges, and where to take checkpoints. `--differentiate`
    does this too, unless it is told to `keep=grad,vjp`.
    """

    name = "schedule-replay"
    ops = (*traits.DERIVATIVE_OPS, "diff.checkpoint")
