"""From the LLVM dialect to machine code."""

from __future__ import annotations

from mlir import ir

from loopgrad.hardware import detect
from loopgrad.hardware.description import Hardware
from loopgrad.ir import _compiler

_LLVM_PIPELINE = "default<O2>"


def _triple(hardware: Hardware) -> str:
    if detect.runs_here(hardware):
        return detect.host_triple()
    return f"{hardware.architecture}-unknown-linux-gnu"


def emit(module: ir.Operation, hardware: Hardware, *, assembly: bool = False) -> bytes:
    """An object file, or assembly text."""
    machine = _triple(hardware), hardware.llvm_cpu, hardware.llvm_features
    return bytes(_compiler.emit_code(module, *machine, _LLVM_PIPELINE, assembly))
