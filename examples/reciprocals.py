"""A pass for loopgrad-opt, written in Python.

loopgrad-opt examples/scale.mlir --load-passes=examples/reciprocals.py --use-reciprocals
"""

import math

from mlir.dialects import arith

from loopgrad import passes


class UseReciprocals(passes.Pass):
    """Multiply by the reciprocal of a constant, instead of dividing by the constant."""

    name = "use-reciprocals"
    exact: bool = passes.option(True, "Only for powers of two, which changes no result")

    def run(self, module):
        for op in passes.find(module, "arith.divf"):
            x, y = op.operands
            divisor = passes.constant(y)
            if divisor is None or not 1e-4 < abs(divisor) < 1e4:
                continue
            if self.exact and abs(math.frexp(divisor)[0]) != 0.5:
                continue
            with passes.before(op):
                reciprocal = arith.constant(y.type, 1 / divisor)
                passes.replace(op, [arith.mulf(x, reciprocal)])
