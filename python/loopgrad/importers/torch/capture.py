"""From a functional FX graph of ATen operators to ours."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch._ops import HigherOrderOperator, OpOverload

from loopgrad.errors import CompileError, Span
from loopgrad.importers.graph import Graph, Node, Ref, without_dead

aten = torch.ops.aten

DRAW_MASK, APPLY_MASK = "loopgrad.dropout_mask", "aten.native_dropout.default"
"""The two halves of dropout. The first needs only a shape, so it does not split a region."""

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_FRAME = re.compile(r'File "(.+)", line (\d+)')
_IGNORED = (
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
)


def _extent(n: Any) -> int | str:
    if not isinstance(n, torch.SymInt):
        return int(n)
    return int(n.node.expr) if n.node.expr.is_number else str(n.node.expr)


def _hint(n: Any) -> int:
    """Its value in the example. Asking the integer itself would add a guard."""
    return int(n) if not isinstance(n, torch.SymInt) else int(n.node.hint or 2)


def _order(tensor: torch.Tensor) -> tuple[int, ...] | None:
    sizes, strides = [*map(_hint, tensor.shape)], [*map(_hint, tensor.stride())]
    proper = [axis for axis, n in enumerate(sizes) if n != 1]
    if 0 in sizes or any(not strides[axis] for axis in proper):
        return None
    stored = iter(sorted(proper, key=lambda axis: -strides[axis]))
    order = tuple(next(stored) if axis in proper else axis for axis in range(len(sizes)))
    return None if order == tuple(range(len(sizes))) else order


def _ref(name: str, example: Any) -> Ref:
    ref = Ref(name, example)
    if isinstance(example, torch.Tensor) and example.layout == torch.strided:
        extents = tuple(map(_extent, example.shape))
        ref.extents = extents if any(isinstance(n, str) for n in extents) else ()
        ref.order = _order(example)
    elif isinstance(example, torch.SymInt):
        ref.symbol = str(_extent(example))
    return ref


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for each in value:
            yield from leaves(each)
    else:
        yield value


def _refs(name: str, example: Any) -> Any:
    if isinstance(example, list | tuple):
        return [_refs(f"{name}[{k}]", each) for k, each in enumerate(example)]
    return _ref(name, example)


def _span(node: fx.Node) -> Span | None:
    """The innermost line that is not PyTorch's own, if there is one."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(torch.__path__[0])] or frames
    return Span(own[-1][0], int(own[-1][1])) if own else None


def _module(node: fx.Node) -> str:
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    path = next((str(each[0]) for each in reversed(stack.values())), "")
    path = re.sub(r"^\w*\(?[LG]\['\w+'\]|\._modules|'?\]|, '\d+'\)", "", path)
    return re.sub(r"\['?", ".", path).lstrip(".")


def name_of(target: Any) -> str:
    if isinstance(target, OpOverload):
        return str(target)
    if isinstance(target, HigherOrderOperator):
        return f"higher_order.{target.name()}"
    module = (getattr(target, "__module__", None) or "python").lstrip("_")
    return f"{module}.{getattr(target, '__name__', target)}"


def _arguments(node: fx.Node) -> list[Any]:
    """An ATen operator's are all given by position, with the defaults filled in."""
    if not isinstance(node.target, OpOverload):
        return [*node.args, *node.kwargs.values()]
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in rest)]


def keywords_of(node: fx.Node) -> list[str]:
    """The names of the last arguments, which cannot be passed by position."""
    if not isinstance(node.target, OpOverload):
        return list(node.kwargs)
    return [each.name for each in node.target._schema.arguments if each.kwarg_only]


def _is_random(target: Any, args: list[Any]) -> bool:
    if not isinstance(target, OpOverload) or torch.Tag.nondeterministic_seeded not in target.tags:
        return False
    given = dict(zip((each.name for each in target._schema.arguments), args, strict=True))
    return "dropout_p" not in given and given.get("train") is not False


def _is_view(target: Any) -> bool:
    is_alias = isinstance(target, OpOverload) and target.is_view
    return is_alias or target is aten._unsafe_view.default


def _node(source: fx.Node, args: list[Any], outputs: list[Ref]) -> Node:
    target = source.target
    is_number = all(isinstance(ref.meta, (*_SYMBOLIC, int, float)) for ref in outputs)
    has_no_result = all(ref.meta is None for ref in outputs)
    return Node(
        name_of(target),
        args,
        outputs,
        source,
        span=_span(source),
        module=_module(source),
        is_free=_is_view(target) or (is_number and target is not aten._local_scalar_dense.default),
        is_random=_is_random(target, args),
        has_effect=has_no_result or name_of(target) == "higher_order.with_effects",
    )


def _split_dropout(node: Node) -> list[Node]:
    (x, p, _), (_, mask) = node.args, node.outputs
    shape = x if x.extents else [*x.meta.shape]
    draw = Node(DRAW_MASK, [shape, p], [mask], None, span=node.span, module=node.module)
    draw.is_random, node.is_random = True, False
    node.args, node.outputs = [x, p, mask], node.outputs[:1]
    return [draw, node]


def graph_of(module: fx.GraphModule) -> Graph:
    found: dict[fx.Node, Any] = {}
    inputs, nodes, constants = [], [], {}
    outputs: list[Any] = []
    for source in module.graph.nodes:
        target = source.target
        if source.op == "placeholder":
            inputs.append(found.setdefault(source, _ref(source.name, source.meta.get("val"))))
        elif source.op == "get_attr":
            value = found[source] = operator.attrgetter(target)(module)
            if isinstance(value, fx.GraphModule):
                found[source] = graph_of(value)
            elif isinstance(value, torch.Tensor):
                found[source] = _ref(source.name, value)
                constants[found[source]] = value
        elif source.op == "output":
            outputs = [*leaves(fx.map_arg(source.args[0], found.__getitem__))]
        elif source.op != "call_function":
            raise CompileError(f"the graph has a {source.op} of {target}, which is not ATen")
        elif target is operator.getitem and isinstance(found.get(source.args[0]), list):
            found[source] = found[source.args[0]][source.args[1]]
        elif target not in _IGNORED:
            args = [*fx.map_arg(_arguments(source), found.__getitem__)]
            found[source] = _refs(source.name, source.meta.get("val"))
            node = _node(source, args, [*leaves(found[source])])
            nodes += (
                _split_dropout(node) if node.operator == APPLY_MASK and node.is_random else [node]
            )
    return Graph(inputs, without_dead(nodes, outputs), outputs, constants, module)
