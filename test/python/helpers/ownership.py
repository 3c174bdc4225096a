"""Checking, on bufferized IR, that each heap buffer is given up once, and not used after that."""

from mlir import ir

from loopgrad.ir import control, walk
from loopgrad.ir.context import compiling
from loopgrad.ir.diff import invoke
from loopgrad.ir.types import info

_GIVE_UP = ("memref.dealloc", "scf.yield", "scf.condition", "func.return", *control.LOOPS)


def _memrefs(values):
    return [value for value in values if info(value).kind == "memref"]


def _follow(block, owned, borrowed, origin):
    """The buffers that are still owned at the end of a block. `origin` maps views to buffers."""
    owned = set(owned)
    for op in walk.ops(block):
        used = [origin.get(value, value) for value in _memrefs(walk.operands(op))]
        if op.name != "memref.dim":
            read = {origin.get(value, value) for value in _memrefs(walk.reads(op))}
            assert read <= owned | borrowed, f"a buffer is used after it was given up: {op}"
        if op.name in _GIVE_UP:
            assert len(set(used)) == len(used) and owned >= set(used), f"not owned: {op}"
            owned -= set(used)
        if op.name == invoke.NAME:
            handed = _memrefs(walk.operands(op)[: op.attributes["owned"].value])
            assert len(set(handed)) == len(handed) and owned >= set(handed), f"not owned: {op}"
            owned -= set(handed)
        if op.name == "scf.if":
            one, other = (_follow(each, owned, borrowed, origin) for each in walk.blocks(op))
            assert one == other, f"the branches give up different buffers: {op}"
            owned = one
        for body in walk.blocks(op) if op.name in control.LOOPS else ():
            left = _follow(body, _memrefs(walk.arguments(body)), borrowed | owned, origin)
            assert not left, f"each iteration leaks a buffer: {op}"
        for result in _memrefs(walk.results(op)):
            if op.name in ("memref.alloc", invoke.NAME, *control.STRUCTURED):
                owned.add(result)
            elif used:
                origin[result] = used[0]
            else:
                borrowed = borrowed | {result}
    return owned


def check_ownership(compiled, *args):
    text = compiled.lower(*args).text("scheduled")
    with compiling():
        module = ir.Module.parse(text)
        functions = walk.functions(module.operation)
        counts = invoke.owned_arguments(functions.values())
        for name, function in functions.items():
            entry, count = walk.body(function), counts.get(name, 0)
            given = walk.arguments(entry)
            left = _follow(entry, _memrefs(given[:count]), set(given[count:]), {})
            assert not left, "a buffer leaks"
