"""Passes that use each part of `loopgrad.passes`, or misuse it."""

from mlir import ir
from mlir.dialects import arith

from loopgrad import passes


class Labelling(passes.Pass):
    label: str = passes.option("none", "Any text")


class ShowOptions(Labelling):
    """Print the options."""

    name = "show-options"
    count: int = passes.option(1, "A whole number")
    scale: float = 2
    loud: bool = passes.option(False, "A flag")

    def run(self, module):
        print(f"options: {self.label!r} {self.count!r} {self.scale!r} {self.loud!r}")


class ListOps(passes.Pass):
    name = "list-ops"

    def run(self, module):
        print("found:", *(op.name for op in passes.find(module, "scf", "math.exp")))


class AddPoison(passes.Pass):
    """Its op is of a dialect that neither the input nor a built-in pass loads."""

    name = "add-poison"

    def run(self, module):
        for op in passes.find(module, "math.exp"):
            with passes.before(op):
                passes.replace(op, [ir.Operation.create("ub.poison", [op.result.type]).result])


class Misbehave(passes.Pass):
    name = "misbehave"
    how: str = ""

    def run(self, module):
        (op,) = passes.find(module, "math.exp")
        with passes.before(op):
            if self.how == "refuse":
                raise passes.InvalidIR(op, "no exponentials here", "take the logarithm")
            if self.how == "erase":
                passes.erase(op)
            elif self.how == "replace":
                passes.replace(op, [arith.constant(ir.F32Type.get(), 1.0)])
            elif self.how == "corrupt":
                op.operands[0] = arith.constant(ir.F32Type.get(), 1.0)
            else:
                raise KeyError(self.how)
