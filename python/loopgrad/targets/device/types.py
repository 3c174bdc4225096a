"""The pass that refuses arrays of a type that an accelerator lacks."""

from __future__ import annotations

from mlir import ir

from loopgrad.dtypes import F64
from loopgrad.errors import CompileError
from loopgrad.ir import marks, traits, walk
from loopgrad.ir.passes import Pass, option, span_of, structured_functions
from loopgrad.ir.types import info
from loopgrad.targets.device.target import accelerator_named
from loopgrad.transforms.dead_code import remove_dead_code


def _has_wide_array(op: ir.Operation) -> bool:
    """A growing list of Python floats is a tensor too, but one that nothing computes with."""
    computes = op.name == "linalg.generic" and bool(traits.body_names(op))
    return any(
        x.kind == "tensor" and x.element == F64 and x.shape and (x.is_static or computes)
        for x in map(info, [*walk.operands(op), *walk.results(op)])
    )


class CheckTypes(Pass):
    """Refuse arrays of float64 where the hardware has none. Scalars of that type are allowed."""

    name = "check-types"
    target: str = option("npu", "The accelerator's description")

    def run(self, module: ir.Operation) -> None:
        hardware = accelerator_named(self.target)
        if hardware.has_f64_arrays:
            return
        module.attributes[marks.NO_F64_ARRAYS] = ir.UnitAttr.get()
        for function in structured_functions(module):
            remove_dead_code(function)
            found = [
                span_of(op.location)
                for op in walk.nested(walk.body(function))
                if _has_wide_array(op)
            ]
            if found:
                raise CompileError(
                    f"{hardware.name} has no arrays of float64",
                    "pass float32 arrays, and give `dtype=np.float32` where arrays are made",
                    tuple(filter(None, found))[:1],
                )
