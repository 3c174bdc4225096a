"""From `gpu` functions to PTX, through upstream's NVVM lowering and NVIDIA's libdevice."""

from __future__ import annotations

import importlib.util
import os
from pathlib import Path

from mlir import ir

from loopgrad.dtypes import BF16, F32, I32, I64
from loopgrad.errors import Error
from loopgrad.ir import walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import Pass, run_pipeline
from loopgrad.ir.types import element_of, integers_attr, named, scalar_type, segments
from loopgrad.targets.gpu.lowering.lower import functions_in, runs_alone
from loopgrad.targets.gpu.lowering.memory import lane, matrix, pack
from loopgrad.targets.gpu.target import Gpu

_LIBDEVICE = "nvvm/libdevice/libdevice.10.bc"
_TO_NVVM = [
    *("arith-expand", "convert-nvgpu-to-nvvm", "convert-scf-to-cf"),
    *("convert-gpu-to-nvvm{use-bare-ptr-memref-call-conv=1}", "convert-nvvm-to-llvm"),
    "convert-math-to-llvm",  # For what libdevice is not asked for, such as `trunc` and `absi`.
    *("canonicalize", "cse", "reconcile-unrealized-casts"),
]
_SHIFTS = {"arith.shli": "shl.b64", "arith.shrui": "shr.u64"}
_BFLOAT_PRODUCT = {
    "shape": "#nvvm.shape<m = 16, n = 8, k = 16>",
    "layoutA": "#nvvm.mma_layout<row>",
    "layoutB": "#nvvm.mma_layout<col>",
    "multiplicandAPtxType": "#nvvm.mma_type<bf16>",
    "multiplicandBPtxType": "#nvvm.mma_type<bf16>",
}


def toolkit() -> Path:
    """The folder of NVIDIA's packages, or else a CUDA toolkit's."""
    packages = importlib.util.find_spec("nvidia")
    folders = (packages and packages.submodule_search_locations) or []
    roots = [each for folder in folders for each in sorted(Path(folder).glob("cu*"), reverse=True)]
    named = filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")))
    for root in [*roots, *map(Path, named), Path("/usr/local/cuda")]:
        if (root / _LIBDEVICE).is_file():
            return root
    raise Error(
        'compiling for cuda needs NVIDIA\'s libdevice: install loopgrad with its extra "cuda", '
        "or set CUDA_HOME to a CUDA toolkit"
    )


def _lower_bfloat_product(op: ir.Operation) -> None:
    """Upstream's conversion knows only f16, although NVVM has the instruction."""
    with Builder(op.block, op.location) as b, b.before(op):

        def rows(whole: ir.Value) -> list[ir.Value]:
            places = range(whole.type.shape[0])
            return [pack(b, [lane(b, whole, i, j) for j in (0, 1)]) for i in places]

        left, right = (
            [b.value("llvm.bitcast", [x], scalar_type(I32)) for x in rows(each)]
            for each in walk.operands(op)[:2]
        )
        sums = [lane(b, op.operands[2], i, j) for i in (0, 1) for j in (0, 1)]
        attributes = {name: ir.Attribute.parse(text) for name, text in _BFLOAT_PRODUCT.items()}
        type_ = named("!llvm.struct<(f32, f32, f32, f32)>")
        new = b.value(
            "nvvm.mma.sync", [*left, *right, *sums], type_, attributes | segments(left, right, sums)
        )
        found = [
            b.value("llvm.extractvalue", [new], scalar_type(F32), {"position": integers_attr([k])})
            for k in range(4)
        ]
        b.replace(op, [matrix(b, [pack(b, found[:2]), pack(b, found[2:])])])


def _assembly(b: Builder, instruction: str, constraints: str, *operands: ir.Value) -> ir.Value:
    """One PTX instruction, whose result has the type of its first operand."""
    places = ", ".join(f"${k}" for k in range(len(operands) + 1))
    attributes = {
        "asm_string": ir.StringAttr.get(f"{instruction} {places};"),
        "constraints": ir.StringAttr.get(constraints),
    }
    return b.value("llvm.inline_asm", operands, operands[0].type, attributes)


def _replacement(b: Builder, op: ir.Operation) -> ir.Value | None:
    """For the scalar ops that upstream lowers wrongly."""
    x, element = op.operands[0], element_of(op.result)
    if op.name == "math.sqrt" and element == F32:  # libdevice's is approximate.
        return _assembly(b, "sqrt.rn.f32", "=f,f", x)
    if op.name in _SHIFTS and element == I64 and b.known(op.operands[1]) is None:
        # LLVM would drop a test for a count of 64 or more, and then cut the count to 32 bits.
        count = b.value("arith.trunci", [op.operands[1]], scalar_type(I32))
        return _assembly(b, _SHIFTS[op.name], "=l,l,r", x, count)
    return None


def _lower_scalars(function: ir.Operation) -> None:
    names = {"math.sqrt", *_SHIFTS}
    found = [op for op in walk.nested(walk.body(function)) if op.name in names]
    with Builder(walk.body(function), function.location) as b:
        for op in found:
            with b.before(op):
                if (new := _replacement(b, op)) is not None:
                    b.replace(op, [new])


class PrepareForNvvm(Pass):
    """Lower the ops of `gpu` functions that upstream's conversion to NVVM lacks or gets wrong.

    It follows `--lower-to-gpu` for CUDA. Upstream's passes then give PTX.
    """

    name = "prepare-for-nvvm"

    def run(self, module: ir.Operation) -> None:
        functions = functions_in(module)
        for op in [op for each in functions for op in walk.nested(walk.body(each))]:
            if op.name == "device.stop":
                ir.Operation.create("nvvm.exit", ip=ir.InsertionPoint(op))
                op.erase()
            elif op.name == "nvgpu.mma.sync" and element_of(op.operands[0]) == BF16:
                _lower_bfloat_product(op)
        for function in functions:
            _lower_scalars(function)
            if runs_alone(function):
                function.attributes["nvvm.minctasm"] = ir.IntegerAttr.get(scalar_type(I32), 1)


def ptx_of(module: ir.Operation, gpu: Gpu) -> str:
    """One PTX module with all tasks. The module's `gpu` functions are used up."""
    functions, root = functions_in(module), toolkit()
    if not functions:
        return f".version 8.0\n.target {gpu.chip}\n.address_size 64\n"
    passes = [
        PrepareForNvvm.name,
        f'nvvm-attach-target{{chip={gpu.chip} features=+ptx80 O=3 l="{root / _LIBDEVICE}"}}',
        f"gpu.module({','.join(_TO_NVVM)})",
        f'gpu-module-to-binary{{format=isa toolkit="{root}"}}',
    ]
    run_pipeline(module, passes)
    (binary,) = (op for op in walk.ops(walk.body(module)) if op.name == "gpu.binary")
    from mlir.dialects.gpu import ObjectAttr

    return bytes(ObjectAttr(binary.attributes["objects"][0]).object).decode().rstrip("\0")
