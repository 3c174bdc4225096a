"""lib/Bindings/CompilerModule.cpp"""

from collections.abc import Callable, Sequence

from mlir import ir

LLVM_VERSION: str

def load_dialects(context: ir.Context, /) -> None: ...
def drop_references(op: ir.Operation, /) -> None: ...
def register_pass(
    name: str,
    help: str,
    options: Sequence[tuple[str, str, str]],
    run: Callable[[object, object, dict[str, str]], bool],
    /,
) -> None: ...
def opt_main(argv: Sequence[str], /) -> int: ...
def host_machine() -> tuple[str, str, str]: ...
def emit_code(
    module: ir.Operation, triple: str, cpu: str, features: str, pipeline: str, assembly: bool, /
) -> bytes: ...

class Library:
    address: int
    def __init__(self, code: bytes, symbol: str, /) -> None: ...
