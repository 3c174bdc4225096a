"""Passes written in Python. Defining one registers it with MLIR, under its name.

What a pass does depends only on the IR and on its options. It cannot tell whether the compiler or
loopgrad-opt runs it, and it reports errors to both in the same way: as an MLIR diagnostic.
"""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, dataclass_transform

from mlir import ir
from mlir.passmanager import PassManager

from loopgrad.errors import CompileError, Error, Span
from loopgrad.ir import _compiler, builder, headroom, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.context import compiling

REGISTRY: dict[str, type[Pass]] = {}

# For each `run_pipeline` in progress, the exception that stopped one of its passes. An exception
# cannot unwind through MLIR's pass manager.
_failures: list[list[BaseException]] = []
_is_stock = [False]
"""That option of each `run_pipeline` in progress."""

_PASS_NAME = re.compile(r"[a-z][a-z0-9_-]*")
_FLAGS = {"true": True, "1": True, "false": False, "0": False}


class InvalidIR(Exception):
    """Raised by a pass that cannot handle an operation. It becomes a diagnostic there."""

    def __init__(self, op: ir.Operation | ir.Location, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.location = op if isinstance(op, ir.Location) else op.location
        self.hint = hint


def structured_functions(module: ir.Operation) -> list[ir.Operation]:
    functions = list(walk.functions(module).values())
    for function in functions:
        if len(function.regions[0].blocks) > 1:
            raise InvalidIR(function, "only structured control flow (scf) is supported")
    return functions


def run_upstream(op: ir.Operation, *passes: str) -> None:
    """Run some of upstream's passes from inside one of ours. No builder may be open."""
    headroom.require(op)
    manager = PassManager.parse(f"{op.name}({','.join(passes)})")
    manager.enable_verifier(False)
    manager.run(op)


# Options.


class _OptionType(NamedTuple):
    parse: Callable[[str], object]
    expected: str


_OPTION_TYPES = {
    "str": _OptionType(str, "a string"),
    "int": _OptionType(int, "an integer"),
    "float": _OptionType(float, "a number"),
    "bool": _OptionType(lambda text: _FLAGS[text.lower()], "true or false"),
}


class Option(NamedTuple):
    name: str
    type: str
    default: str
    """As it is written on a command line."""
    help: str


def option(default: Any, help: str) -> Any:
    """A field of a pass, which is also its option. Annotate it as str, int, float or bool."""
    return dataclasses.field(default=default, metadata={"help": help})


def _option_for(field: dataclasses.Field[Any]) -> Option:
    type_ = getattr(field.type, "__name__", str(field.type))
    if type_ not in _OPTION_TYPES:
        raise TypeError(f"the option '{field.name}' must be a str, an int, a float or a bool")
    if field.default is dataclasses.MISSING:
        raise TypeError(f"the option '{field.name}' needs a default")
    default = str(field.default).lower() if type_ == "bool" else str(field.default)
    try:
        _OPTION_TYPES[type_].parse(default)
    except (KeyError, ValueError):
        expected = _OPTION_TYPES[type_].expected
        raise TypeError(f"the default of the option '{field.name}' must be {expected}") from None
    return Option(field.name, type_, default, field.metadata.get("help", ""))


@dataclass_transform(frozen_default=True, field_specifiers=(option,))
class Pass:
    """A module pass. A subclass has fields as a frozen dataclass has; its docstring is its help."""

    name: ClassVar[str]
    _documentation: ClassVar[str]
    _options: ClassVar[list[Option]]
    _uses_all_dialects: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        cls._documentation = inspect.cleandoc(cls.__doc__ or "")
        # Generating the methods for each pass would be a twentieth of the compiler's start.
        fields = dataclasses.fields(dataclasses.dataclass(init=False, repr=False, eq=False)(cls))  # type: ignore[arg-type]
        cls._options = [_option_for(field) for field in fields if field.name != "name"]
        if "name" in vars(cls):  # A class without a name is a base for other passes.
            _register(cls)

    def __init__(self, *values: object, **options: object) -> None:
        names = [each.name for each in self._options]
        options |= dict(zip(names[: len(values)], values, strict=True))
        if unknown := options.keys() - names:
            raise TypeError(f"{type(self).__name__} has no option '{min(unknown)}'")
        vars(self).update(options)
        self.__post_init__()

    def __post_init__(self) -> None:
        """A subclass can check its options here."""

    def __setattr__(self, name: str, value: object) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")

    def run(self, module: ir.Operation) -> None:
        """Transform the module. By default, each of its functions in turn."""
        for function in structured_functions(module):
            with Builder(walk.body(function), function.location) as b:
                self.run_on_function(b, function)

    def run_on_function(self, b: Builder, function: ir.Operation) -> None:
        raise NotImplementedError

    def _check_output(self, module: ir.Operation) -> None:
        """Runs after `run`, before the pass manager's verifier."""
        headroom.require(module)  # For the verifier and the passes that follow.

    @classmethod
    def _configure(cls, module: ir.Operation, given: dict[str, str]) -> Pass:
        values: dict[str, object] = {}
        for each in cls._options:
            (parse, expected), text = _OPTION_TYPES[each.type], given[each.name]
            try:
                values[each.name] = parse(text)
            except (KeyError, ValueError):
                message = f"option '{each.name}' of --{cls.name} must be {expected}, not '{text}'"
                raise InvalidIR(module, message) from None
        return cls(**values)

    @classmethod
    def _run_from_mlir(cls, context: object, operation: object, options: dict[str, str]) -> bool:
        with compiling(ir.Context._CAPICreate(context)):
            module = ir.Operation._CAPICreate(operation).operation
            try:
                configured, built = cls._configure(module, options), builder.operations_built
                configured.run(module)
                configured._check_output(module)
                if _is_stock[-1] and builder.operations_built > built:
                    module.verify()
            except BaseException as error:
                if _failures:
                    _failures[-1].append(error)
                _emit_diagnostic(error, module, cls.name)
                return False
        return True


class Description(NamedTuple):
    name: str
    text: str
    options: list[Option]

    @property
    def summary(self) -> str:
        return self.text.partition("\n")[0]


def describe_pass(definition: type[Pass]) -> Description:
    return Description(definition.name, definition._documentation, definition._options)


def _register(definition: type[Pass]) -> None:
    name = definition.name
    if not (isinstance(name, str) and _PASS_NAME.fullmatch(name)):
        raise ValueError(f"{name!r} cannot name a pass: use lower-case words, as in 'my-pass'")
    if _compiler.is_pass_registered(name):
        owner = f"the class {REGISTRY[name].__name__}" if name in REGISTRY else "upstream MLIR"
        raise ValueError(f"the pass name '{name}' is already taken by {owner}; choose another")
    described = describe_pass(definition)
    options = [(each.name, each.help, each.default) for each in described.options]
    _compiler.register_pass(
        name, described.summary, options, definition._uses_all_dialects, definition._run_from_mlir
    )
    REGISTRY[name] = definition


# Diagnostics.


def span_of(location: ir.Location) -> Span | None:
    while location.is_a_callsite() or location.is_a_name():
        location = location.callee if location.is_a_callsite() else location.child_loc
    if not location.is_a_file():
        return None
    return Span(location.filename, location.start_line, location.start_col, location.end_col)


def location_of(span: Span) -> ir.Location:
    return ir.Location.file(span.file, span.line, span.column, span.line, span.end_column)


def _error_at(location: ir.Location, message: str, hint: str = "") -> CompileError:
    span = span_of(location)
    return CompileError(message, hint or None, (span,) if span else ())


def compile_error(error: ir.MLIRError) -> CompileError:
    """MLIR's first diagnostic, as our error."""
    if not error.error_diagnostics:
        return CompileError(error.message)
    first = error.error_diagnostics[0]
    return _error_at(first.location, first.message)


def _emit_diagnostic(error: BaseException, module: ir.Operation, name: str) -> None:
    """Report why the pass `name` failed. A hint or a traceback becomes the diagnostic's note."""
    error = compile_error(error) if isinstance(error, ir.MLIRError) else error
    location, message, note = module.location, str(error), ""
    if isinstance(error, InvalidIR):
        location, note = error.location, error.hint
    elif isinstance(error, CompileError):
        location = location_of(error.trace[-1]) if error.trace else location
        message, note = error.message, error.hint or ""
    elif not isinstance(error, Error):
        message = f"--{name} failed: {type(error).__name__}: {error}"
        frames = traceback.extract_tb(error.__traceback__)[1:]
        note = "".join(["Traceback (most recent call last):\n", *traceback.format_list(frames)])
    texts = (text.rstrip().encode(errors="backslashreplace") for text in (message, note))
    _compiler.emit_error(location, *texts)


@contextlib.contextmanager
def diagnosed() -> Iterator[None]:
    """Turn an error of a pass or of the verifier into a CompileError."""
    try:
        yield
    except InvalidIR as error:
        raise _error_at(error.location, str(error), error.hint) from None
    except ir.MLIRError as error:
        raise compile_error(error) from None


def run_pipeline(module: ir.Operation, passes: Sequence[str], *, is_stock: bool = False) -> None:
    """Run passes, ours or upstream's, given as in a textual pipeline. Each output is verified.

    `is_stock` says that they are the compiler's own. Most of those leave a given program alone, so
    only the last output is verified, and that of each pass which has built ops.
    """
    headroom.require(module)
    _failures.append([])
    _is_stock.append(is_stock)
    with diagnosed():
        try:
            manager = PassManager.parse(textual_pipeline(passes))
            manager.enable_verifier(not is_stock)
            manager.run(module)
            if is_stock:
                module.verify()
        except ir.MLIRError as error:
            raise next(iter(_failures[-1]), error) from None
        finally:
            _failures.pop()
            _is_stock.pop()


def textual_pipeline(passes: Sequence[str]) -> str:
    """The passes as loopgrad-opt's `--pass-pipeline` takes them."""
    return f"builtin.module({','.join(passes)})"
