"""Reading IR. All functions take and give `ir.Operation`, never the bindings' op classes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from mlir import ir

from loopgrad.dtypes import DType
from loopgrad.ir import _compiler
from loopgrad.ir.context import cached
from loopgrad.ir.types import describe


def operands(op: ir.Operation) -> list[ir.Value]:
    return list(op.operands)


def results(op: ir.Operation) -> list[ir.Value]:
    return list(op.results)


def arguments(block: ir.Block) -> list[ir.Value]:
    return list(block.arguments)


def ops(block: ir.Block) -> list[ir.Operation]:
    """A snapshot of the block's operations, the terminator included."""
    listed = block.operations  # Its iterator would end with a C++ exception, which is slow.
    source = iter(listed)
    return [next(source).operation for _ in range(len(listed))]


def terminator(block: ir.Block) -> ir.Operation:
    return block.operations[-1].operation


def body(op: ir.Operation, region: int = 0) -> ir.Block:
    return op.regions[region].blocks[0]


def blocks(op: ir.Operation) -> list[ir.Block]:
    """The block of each region that has one."""
    regions = op.regions
    lists = [regions[k].blocks for k in range(len(regions))]
    return [found[0] for found in lists if len(found)]


def nested(block: ir.Block) -> Iterator[ir.Operation]:
    """Every operation under the block, each before the ones inside it."""
    for op in ops(block):
        yield op
        for inner in blocks(op):
            yield from nested(inner)


def find(block: ir.Block, *names: str) -> list[ir.Operation]:
    """The operations under a block that have one of these op names or dialect names.

    The order is that of `nested`. The walk is in C++, so it is much faster than filtering that.
    """
    return list(map(ir.Operation._CAPICreate, _compiler.find_operations(block, names)))


def types_under(op: ir.Operation) -> list[ir.Type]:
    """The distinct types of all values that an operation and those inside it define."""
    return [ir.Type._CAPICreate(each).maybe_downcast() for each in _compiler.types_under(op)]


def elements_under(op: ir.Operation) -> set[DType]:
    """The element types of the values that an operation, or one inside it, defines."""
    return {describe(type_).element for type_ in types_under(op)}


def definer(value: ir.Value, name: str | None = None) -> ir.Operation | None:
    """The operation that gives `value`. None if it has none, or none of the given name."""
    if not isinstance(value, ir.OpResult):
        return None
    op = value.owner.operation
    return op if name is None or op.name == name else None


def block_of(value: ir.Value) -> ir.Block:
    """The block that defines a value."""
    return value.owner.operation.block if isinstance(value, ir.OpResult) else value.owner


def later(one: ir.Value, other: ir.Value) -> ir.Value:
    """Whichever of two values of one block is defined later."""
    first, second = definer(one), definer(other)
    return (
        other if first is None or (second is not None and first.is_before_in_block(second)) else one
    )


def enclosing(op: ir.Operation) -> Iterator[ir.Operation]:
    """The operations around `op` within its function, from the innermost."""
    while (op := op.parent.operation).name != "func.func":
        yield op


def is_inside(value: ir.Value, op: ir.Operation) -> bool:
    """Whether a value is defined in one of the operation's regions."""
    owner = block_of(value).owner.operation
    return owner.name != "func.func" and (owner == op or op in enclosing(owner))


def uses(value: ir.Value) -> list[tuple[ir.Operation, int]]:
    return [(use.owner.operation, use.operand_number) for use in value.uses]


def free_values(inside: Iterable[ir.Block]) -> list[ir.Value]:
    """The values that the blocks use but do not define, in order of first use."""
    return [
        (ir.OpResult if is_result else ir.BlockArgument)(ir.Value._CAPICreate(value))
        for value, is_result in _compiler.free_values(inside)
    ]


def reads(op: ir.Operation) -> list[ir.Value]:
    """An operation's operands, then what its regions capture."""
    return operands(op) + free_values(blocks(op)) if len(op.regions) else operands(op)


class Reads(dict[ir.Operation, list[ir.Value]]):
    """A cache of `reads`, which does not see later changes to the IR.

    Looking up a loop or a branch fills in all the ops inside it, so a nest is walked only once.
    """

    def __missing__(self, op: ir.Operation) -> list[ir.Value]:
        if not op.name.startswith("scf."):
            return self.setdefault(op, reads(op))
        free: dict[ir.Value, None] = {}
        for block in blocks(op):
            defined = set(arguments(block))
            for inner in ops(block):
                free.update((value, None) for value in self[inner] if value not in defined)
                defined.update(results(inner))
        self[op] = [*operands(op), *free]
        return self[op]


def constant(value: ir.Value) -> int | float | bool | None:
    """The value of a scalar constant."""
    op = definer(value, "arith.constant")
    if op is None or describe(value.type).kind != "scalar":
        return None
    number: int | float | bool = op.attributes["value"].value
    return number


def integers(op: ir.Operation, attribute: str) -> list[int]:
    return list(_integers(op.attributes[attribute]))


@cached
def _integers(array: ir.Attribute) -> tuple[int, ...]:
    return tuple(array[k] for k in range(len(array)))


def functions(module: ir.Operation) -> dict[str, ir.Operation]:
    """The module's functions that have bodies, by name."""
    return {
        op.attributes["sym_name"].value: op
        for op in ops(body(module))
        if op.name == "func.func" and blocks(op)
    }


def symbols(op: ir.Operation) -> dict[str, str]:
    """The name of the function that each symbol attribute of an op refers to, by attribute."""
    found = ((name, op.attributes[name]) for name in op.attributes)
    return {name: each.value for name, each in found if isinstance(each, ir.FlatSymbolRefAttr)}


def visibility(symbol: ir.Operation) -> str:
    attributes = symbol.attributes
    return str(attributes["sym_visibility"].value) if "sym_visibility" in attributes else "public"


def types(values: Iterable[ir.Value]) -> list[ir.Type]:
    return [value.type for value in values]
