"""Liveness analysis: the variables that a function binds, and those live at each statement."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence

Names = frozenset[str]

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_FUNCTIONS = (ast.FunctionDef, ast.Lambda)
# These builtins keep no reference to a generator after they return.
_CONSUMERS = frozenset("sum any all next list tuple dict set sorted min max".split())


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes and their descendants, without going into functions and comprehensions."""
    for node in nodes:
        yield node
        if not isinstance(node, _FUNCTIONS + COMPREHENSIONS):
            yield from in_scope(ast.iter_child_nodes(node))


def read(*nodes: ast.AST | None) -> Names:
    found = (inner for node in nodes if node for inner in ast.walk(node))
    return frozenset(
        node.id for node in found if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
    )


def bound(nodes: Iterable[ast.AST], *, augmented: bool = True) -> Names:
    """The names that the nodes bind; those in `x += y` only if `augmented`."""
    names, skipped = set(), set()
    for node in in_scope(nodes):
        if isinstance(node, ast.AugAssign) and not augmented:
            skipped.add(node.target)
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            if node not in skipped:
                names.add(node.id)
        elif isinstance(node, ast.FunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.ExceptHandler) and node.name:
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return frozenset(names)


def breaks(block: Sequence[ast.stmt]) -> bool:
    """Whether a loop with this body has a `break` of its own."""
    return any(
        isinstance(node, ast.Break)
        or breaks(getattr(node, "orelse", []))
        or (isinstance(node, ast.If | ast.With | ast.Try) and breaks(node.body))
        or (isinstance(node, ast.Try) and breaks([*node.finalbody, *_handling(node)]))
        for node in block
    )


def _is_errstate(item: ast.withitem) -> bool:
    call = item.context_expr
    return isinstance(call, ast.Call) and ast.unparse(call.func) in (
        "np.errstate",
        "numpy.errstate",
    )


def _handling(node: ast.Try) -> list[ast.stmt]:
    return [statement for handler in node.handlers for statement in handler.body]


def yields(block: Sequence[ast.stmt]) -> bool:
    return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in in_scope(block))


class Liveness:
    def __init__(self, body: Sequence[ast.stmt], parameters: Iterable[str]) -> None:
        nodes = list(in_scope(body))
        self.globals = {n for node in nodes if isinstance(node, ast.Global) for n in node.names}
        outer = {n for node in nodes if isinstance(node, ast.Nonlocal) for n in node.names}
        self.locals = (bound(body) | frozenset(parameters)) - self.globals - outer
        self.captured = self.locals & captured(body)
        """The locals that inner functions and generators can reach at any time."""
        self.rescued: Names = frozenset()
        """Those that are live where an exception may land. They count as live everywhere."""
        self.before: dict[ast.stmt, Names] = {}
        self.after: dict[ast.stmt, Names] = {}
        self.at_head: dict[ast.stmt, Names] = {}
        """For a loop, what is live when an iteration ends."""
        self._block(body, frozenset(), None, record=True)

    def _block(
        self, block: Sequence[ast.stmt], live: Names, loop: tuple[Names, Names] | None, record: bool
    ) -> Names:
        """The names live before a block. `loop` has those live after `continue` and `break`."""
        for node in reversed(block):
            after, live = live, self._statement(node, live, loop, record)
            if record:
                self.after[node], self.before[node] = after, live
        return live

    def _statement(
        self, node: ast.stmt, live: Names, loop: tuple[Names, Names] | None, record: bool
    ) -> Names:
        if isinstance(node, ast.If):
            arms = (self._block(arm, live, loop, record) for arm in (node.body, node.orelse))
            return read(node.test).union(*arms)
        if isinstance(node, ast.Try):
            if node.finalbody:  # A `break` or a `continue` passes through it too.
                live = self._block(node.finalbody, live.union(*loop or ()), loop, record)
                self.rescued |= live
            for handler in node.handlers:
                self.rescued |= self._block(handler.body, live, loop, record) | read(handler.type)
            return self._block([*node.body, *node.orelse], live, loop, record) | self.rescued
        if isinstance(node, ast.With):
            if not all(map(_is_errstate, node.items)):  # Another may swallow an exception.
                self.rescued |= live
            return read(*node.items) | self._block(node.body, live, loop, record)
        if isinstance(node, ast.For | ast.While):
            head = self._block(node.orelse, live, loop, record)
            if isinstance(node, ast.For):
                head, targets = head | read(node.target), bound([node.target])
            else:
                head, targets = head | read(node.test), frozenset()
            # One pass reaches the fixed point, since a second iteration exposes no new reads.
            head |= self._block(node.body, head, (head, live), record=False) - targets
            if record:
                self.at_head[node] = head
                self._block(node.body, head, (head, live), record)
            return head | read(getattr(node, "iter", None))
        if isinstance(node, ast.Continue | ast.Break) and loop:
            return loop[isinstance(node, ast.Break)]
        if isinstance(node, ast.Return | ast.Raise):
            return read(node)
        if isinstance(node, ast.AugAssign):
            return live | read(node) | bound([node.target])
        if isinstance(node, ast.Assign):
            live -= bound(node.targets)
        elif isinstance(node, ast.AnnAssign) and node.value:
            live -= bound([node.target])
        elif isinstance(node, ast.FunctionDef):
            live -= {node.name}
        return live | read(node)


def parameters_of(node: ast.FunctionDef | ast.Lambda) -> list[str]:
    listed = node.args
    every = [*listed.posonlyargs, *listed.args, listed.vararg, *listed.kwonlyargs, listed.kwarg]
    return [each.arg for each in every if each]


def captured(nodes: Iterable[ast.AST]) -> Names:
    """The names that functions and generators among the nodes can use after they are made."""
    every = [inner for node in nodes for inner in ast.walk(node)]
    calls = (x for x in every if isinstance(x, ast.Call) and len(x.args) == 1)
    used_up = {x.args[0] for x in calls if getattr(x.func, "id", None) in _CONSUMERS}
    lasting = (x for x in every if isinstance(x, (*_FUNCTIONS, ast.GeneratorExp)))
    return frozenset().union(*(_captured_by(x) for x in lasting if x not in used_up))


def _captured_by(function: ast.FunctionDef | ast.Lambda | ast.GeneratorExp) -> Names:
    if isinstance(function, ast.GeneratorExp):
        first, *others = function.generators
        targets = bound(clause.target for clause in function.generators)
        return read(function.elt, first.target, *first.ifs, *others) - targets
    body = function.body if isinstance(function.body, list) else [function.body]
    outer = {n for node in ast.walk(function) if isinstance(node, ast.Nonlocal) for n in node.names}
    return (read(*body) - bound(body) - frozenset(parameters_of(function))) | outer
