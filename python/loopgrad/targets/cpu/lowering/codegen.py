"""From the LLVM dialect to machine code."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterable
from concurrent.futures import Future, wait

from mlir import ir

from loopgrad.ir import _compiler, headroom
from loopgrad.runtime import bundles
from loopgrad.support.cores import usable_cores
from loopgrad.targets.cpu import host
from loopgrad.targets.cpu.target import Cpu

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


def _triple(hardware: Cpu) -> str:
    if hardware.runs_here():
        return host.triple()
    return f"{hardware.architecture}-unknown-linux-gnu"


def _machine(hardware: Cpu) -> tuple[str, str, str]:
    return _triple(hardware), hardware.llvm_cpu, hardware.llvm_features


def emit(module: ir.Operation, hardware: Cpu, *, assembly: bool = False) -> bytes:
    """An object file, or assembly text."""
    headroom.require(module)
    return _compiler.LlvmModule(module).emit(_machine(hardware), _LLVM_PIPELINE, assembly)


def emit_all(modules: Iterable[ir.Module], hardware: Cpu) -> bytes:
    """A bundle of object files. Other threads compile each module as soon as it has come."""
    cores, jobs = threading.Semaphore(usable_cores()), list[Future[bytes]]()

    def work(module: _compiler.LlvmModule, job: Future[bytes]) -> None:
        with cores:
            try:
                if job.set_running_or_notify_cancel():
                    job.set_result(module.emit(_machine(hardware), _LLVM_PIPELINE, False))
            except Exception as error:
                job.set_exception(error)

    try:
        for module in modules:
            jobs.append(Future())
            if not headroom.allows_threads(module.operation):
                wait(jobs[:-1])
                jobs[-1].set_result(emit(module.operation, hardware))
                continue
            task = functools.partial(work, _compiler.LlvmModule(module.operation), jobs[-1])
            # An executor would refuse work once the main thread has ended.
            try:
                threading.Thread(target=task, daemon=False).start()
            except RuntimeError:  # There are no more threads to be had.
                task()
        return bundles.join([job.result() for job in jobs])
    finally:
        for job in jobs:
            job.cancel()
