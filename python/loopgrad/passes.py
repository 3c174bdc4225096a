"""Writing a pass in Python, for `loopgrad-opt --load-passes`.

A pass reads and builds IR with MLIR's own bindings: `mlir.ir` and `mlir.dialects`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from mlir import ir

from loopgrad.autodiff.composites import load_rules
from loopgrad.driver import pipeline as _pipeline  # noqa: F401  (registers the built-in passes)
from loopgrad.errors import Error
from loopgrad.ir import parsing, passes, walk
from loopgrad.ir.context import compiling
from loopgrad.ir.passes import InvalidIR, option
from loopgrad.targets import registry
from loopgrad.transforms import checks  # noqa: F401

__all__ = ["InvalidIR", "Pass", "before", "constant", "erase", "find", "option", "replace", "run"]

# Every built-in pass is registered before any of a user's, so a name that clashes is the user's.
load_rules()
registry.register_passes()


class Pass(passes.Pass):
    """The base class of a pass. Give a subclass a `name` and a method `run`.

    Defining the subclass registers the pass. Its annotated fields are its options, and its
    docstring is its help.
    """

    _uses_all_dialects = True

    def run(self, module: ir.Operation) -> None:
        """Transform a `builtin.module` in place."""
        raise Error(f"--{self.name} has no method run(self, module)")

    def _check_output(self, module: ir.Operation) -> None:
        # The pass manager's verifier would not say which pass is to blame.
        super()._check_output(module)
        try:
            module.verify()
        except ir.MLIRError as error:
            first = error.error_diagnostics[0]
            message = f"--{self.name} left invalid IR: {first.message}"
            raise InvalidIR(first.location, message) from None


def find(root: ir.Operation, *names: str) -> list[ir.Operation]:
    """The ops inside `root` that have one of the names or dialects, or all if none is given.

    An op comes after the ops inside it, so a loop over the list can erase the current op.
    """
    found: list[ir.Operation] = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if not names or op.name in names or op.name.partition(".")[0] in names:
            found.append(op.operation)
        return ir.WalkResult.ADVANCE

    for region in root.regions:
        for block in region.blocks:
            for op in walk.ops(block):
                op.walk(visit, ir.WalkOrder.POST_ORDER)
    return found


def constant(value: ir.Value) -> int | float | bool | None:
    """The number that a value is, if a scalar `arith.constant` defines it."""
    return walk.constant(value)


@contextlib.contextmanager
def before(op: ir.Operation) -> Iterator[None]:
    """Within this block, new ops go in front of `op` and get its location."""
    with ir.InsertionPoint(op), op.location:
        yield


def replace(op: ir.Operation, values: Sequence[ir.Value]) -> None:
    """Use `values` in place of an op's results, and erase it."""
    results = walk.results(op)
    if walk.types(values) != walk.types(results):
        old, new = (", ".join(str(x.type) for x in each) for each in (results, values))
        raise InvalidIR(op, f"'{op.operation.name}' gives ({old}), so ({new}) cannot replace it")
    for result, value in zip(results, values, strict=True):
        result.replace_all_uses_with(value)
    erase(op)


def erase(op: ir.Operation) -> None:
    """Erase an op whose results are unused. MLIR's own `erase` aborts if they are used."""
    op = op.operation
    for result in walk.results(op):
        if uses := walk.uses(result):
            raise InvalidIR(op, f"'{op.name}' cannot be erased: '{uses[0][0].name}' still uses it")
    op.erase()


def run(module: str | bytes, pipeline: str) -> str:
    """Run passes on a module's text or bytecode, as `loopgrad-opt` does, and return its text.

    `pipeline` is as in "my-pass{factor=2},simplify", with or without `builtin.module(...)`.
    """
    pipeline = pipeline.strip()
    if pipeline.startswith("builtin.module(") and pipeline.endswith(")"):
        pipeline = pipeline.removeprefix("builtin.module(").removesuffix(")")
    with compiling():
        parsed = parsing.parse(*parsing.prepare(module, parsing.UNNAMED))
        passes.run_pipeline(parsed.operation, [pipeline])
        return str(parsed)
