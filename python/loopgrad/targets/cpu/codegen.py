"""From the LLVM dialect to machine code."""

from __future__ import annotations

from mlir import ir

from loopgrad.hardware import detect
from loopgrad.hardware.description import Hardware
from loopgrad.ir import _compiler

# Kernels arrive vectorized and unrolled, so this is much less than -O2. It leaves out the SLP
# vectorizer, which puts shuffles on the critical path of scalar recurrences. The loop vectorizer
# stays, for the scalar loops that users write. LLVM 22's vector-combine aborts on some selects.
_COMBINE = "instcombine<no-verify-fixpoint>"
_FUNCTION_PASSES = [
    *("sroa", "early-cse<memssa>", "simplifycfg", _COMBINE, "jump-threading"),
    *("loop-mssa(loop-rotate,licm)", "loop(indvars,loop-deletion,loop-unroll-full)"),
    *("sroa", "gvn", "memcpyopt", "dse", "correlated-propagation", _COMBINE, "simplifycfg"),
    *("loop-mssa(licm)", "loop-vectorize", "loop-load-elim"),
    *(_COMBINE, "simplifycfg", "loop-sink"),
]
_LLVM_PIPELINE = (
    "function(lower-expect,sroa,early-cse),always-inline,cgscc(inline),globaldce,"
    f"function({','.join(_FUNCTION_PASSES)})"
)


def _triple(hardware: Hardware) -> str:
    if detect.runs_here(hardware):
        return detect.host_triple()
    return f"{hardware.architecture}-unknown-linux-gnu"


def emit(module: ir.Operation, hardware: Hardware, *, assembly: bool = False) -> bytes:
    """An object file, or assembly text."""
    machine = _triple(hardware), hardware.llvm_cpu, hardware.llvm_features
    return bytes(_compiler.emit_code(module, *machine, _LLVM_PIPELINE, assembly))
