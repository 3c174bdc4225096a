"""Passes written in Python. Defining one registers it with MLIR, under its name."""

from __future__ import annotations

import contextlib
import dataclasses
import traceback
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, dataclass_transform

from mlir import ir
from mlir.passmanager import PassManager

from loopgrad.errors import CompileError, Error, Span
from loopgrad.ir import _compiler, headroom, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.context import compiling

REGISTRY: dict[str, type[Pass]] = {}

# For each run_pipeline in progress, the exception that stopped one of its passes.
_failures: list[list[BaseException]] = []
# The bindings destroy a context with its last wrapper, and loopgrad-opt's are not ours to destroy.
_foreign_contexts: list[ir.Context] = []


class InvalidIR(Exception):
    """Raised by a pass that cannot handle an operation. It becomes a diagnostic there."""

    def __init__(self, op: ir.Operation, message: str) -> None:
        super().__init__(message)
        self.location = op.location


def structured_functions(module: ir.Operation) -> list[ir.Operation]:
    functions = list(walk.functions(module).values())
    for function in functions:
        if len(function.regions[0].blocks) > 1:
            raise InvalidIR(function, "only structured control flow (scf) is supported")
    return functions


def in_own_pipeline() -> bool:
    """Whether the running pass was started by `run_pipeline`, rather than by loopgrad-opt."""
    return bool(_failures)


def run_upstream(op: ir.Operation, *passes: str) -> None:
    """Run some of upstream's passes from inside one of ours. No builder may be open."""
    headroom.require(op)
    manager = PassManager.parse(f"{op.name}({','.join(passes)})")
    manager.enable_verifier(False)
    manager.run(op)


def option(default: Any, help: str) -> Any:
    """A field of a pass, which is also its command-line option. It is a str or an int."""
    return dataclasses.field(default=default, metadata={"help": help})


@dataclass_transform(frozen_default=True, field_specifiers=(option,))
class Pass:
    """A module pass. A subclass is a frozen dataclass; its docstring is its documentation."""

    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            return
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True)(cls))  # type: ignore[arg-type]
        options = [(f.name, f.metadata["help"], str(f.default)) for f in fields]
        summary = (cls.__doc__ or "").split("\n")[0]
        _compiler.register_pass(cls.name, summary, options, cls._run_from_mlir)
        REGISTRY[cls.name] = cls

    def run(self, module: ir.Operation) -> None:
        """Transform the module. By default, each of its functions in turn."""
        for function in structured_functions(module):
            with Builder(walk.body(function), function.location) as b:
                self.run_on_function(b, function)

    def run_on_function(self, b: Builder, function: ir.Operation) -> None:
        raise NotImplementedError

    @classmethod
    def _configure(cls, module: ir.Operation, options: dict[str, str]) -> Pass:
        values: dict[str, object] = {}
        for name, text in options.items():
            try:
                values[name] = type(getattr(cls, name))(text)
            except ValueError:
                message = f"option '{name}' of --{cls.name} must be an integer, not '{text}'"
                raise InvalidIR(module, message) from None
        return cls(**values)

    @classmethod
    def _run_from_mlir(cls, context: object, operation: object, options: dict[str, str]) -> bool:
        foreign = None
        if not in_own_pipeline():
            foreign = ir.Context._CAPICreate(context)
            _foreign_contexts.append(foreign)
        with compiling(foreign):
            module = ir.Operation._CAPICreate(operation).operation
            try:
                cls._configure(module, options).run(module)
                headroom.require(module)  # For the verifier and the passes that follow.
            except BaseException as error:
                if _failures:
                    _failures[-1].append(error)
                elif isinstance(error, InvalidIR):
                    error.location.emit_error(str(error))
                elif isinstance(error, CompileError):
                    module.location.emit_error(error.message)
                elif isinstance(error, Error):
                    module.location.emit_error(str(error))
                else:
                    module.location.emit_error(f"--{cls.name} failed:\n{traceback.format_exc()}")
                return False
        return True


def span_of(location: ir.Location) -> Span | None:
    while location.is_a_callsite() or location.is_a_name():
        location = location.callee if location.is_a_callsite() else location.child_loc
    if not location.is_a_file():
        return None
    return Span(location.filename, location.start_line, location.start_col, location.end_col)


def location_of(span: Span) -> ir.Location:
    return ir.Location.file(span.file, span.line, span.column, span.line, span.end_column)


def _error_at(location: ir.Location, message: str) -> CompileError:
    span = span_of(location)
    return CompileError(message, trace=(span,) if span else ())


def compile_error(error: ir.MLIRError) -> CompileError:
    """MLIR's first diagnostic, as our error."""
    if not error.error_diagnostics:
        return CompileError(error.message)
    first = error.error_diagnostics[0]
    return _error_at(first.location, first.message)


@contextlib.contextmanager
def diagnosed() -> Iterator[None]:
    """Make a CompileError of what a pass or the verifier finds wrong."""
    try:
        yield
    except InvalidIR as error:
        raise _error_at(error.location, str(error)) from None
    except ir.MLIRError as error:
        raise compile_error(error) from None


def run_pipeline(module: ir.Operation, passes: Sequence[str]) -> None:
    """Run passes, ours or upstream's, given as in a textual pipeline. Each output is verified."""
    headroom.require(module)
    _failures.append([])
    with diagnosed():
        try:
            PassManager.parse(f"builtin.module({','.join(passes)})").run(module)
        except ir.MLIRError as error:
            raise next(iter(_failures[-1]), error) from None
        finally:
            _failures.pop()
