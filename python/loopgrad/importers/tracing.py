"""Tracing a graph's nodes, each by its framework's lowering."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from loopgrad.errors import CompileError, Span
from loopgrad.frontend.tracer.conversions import to_array
from loopgrad.frontend.tracer.trace import Signal, current
from loopgrad.importers.framework import Framework, Refusal, Unsupported
from loopgrad.importers.graph import Graph, Node, Ref, substitute
from loopgrad.staging import Native, Vjp

has_float64 = contextvars.ContextVar("has_float64", default=True)
"""Whether the target of the region that is being traced has arrays of that type."""


@contextlib.contextmanager
def _at(node: Node) -> Iterator[None]:
    """Attribute code and errors to a node."""
    trace = current()
    path, location = trace.path, trace.b.location
    span = node.span or (trace.spans[-1] if trace.spans else Span("<model>", 1))
    trace.path += ((node.operator, *(ref.name for ref in node.outputs)),)
    trace.spans.append(span)
    trace.locate(span)
    try:
        yield
    except (Signal, Refusal, MemoryError):
        raise
    except CompileError as error:
        raise Refusal(node, error.message) from None
    except Unsupported as error:
        raise Refusal(node, str(error)) from None
    except Exception as error:
        raise Refusal(node, f"{type(error).__name__}: {error}") from error
    finally:
        trace.spans.pop()
        trace.path, trace.b.location = path, location


def evaluate(framework: Framework, nodes: Sequence[Node], values: dict[Ref, Any]) -> None:
    """Add what the nodes make to `values`."""
    for node in nodes:
        with _at(node), np.errstate(all="ignore"):
            if (reason := framework.objection(node)) is not None:
                raise Unsupported(reason)
            found = framework.lower(node, substitute(node.args, values.__getitem__))
            values.update(zip(node.outputs, found, strict=True))


def refuse_early(framework: Framework, graph: Graph) -> None:
    """Raise for what is known not to compile, before any input is at hand."""
    for outer in graph.nodes:
        for node in (outer, *outer.inner_nodes()):
            if (reason := framework.objection(node)) is not None:
                raise Refusal(node, reason)


def literals(framework: Framework, constants: Mapping[Ref, Any]) -> dict[Ref, Any]:
    return {ref: framework.literal(value) for ref, value in constants.items()}


def body(framework: Framework, graph: Graph, captured: Sequence[Any] = ()) -> Native:
    """A graph as a function that compiled code can call. `captured` are its last inputs."""

    def call(*given: Any) -> tuple[Any, ...]:
        values = literals(framework, graph.constants)
        values.update(zip(graph.inputs, (*given, *captured), strict=True))
        evaluate(framework, graph.nodes, values)
        return tuple(substitute(graph.outputs, values.__getitem__))

    return Native(call)


def pullback(function: Callable[..., Any], primals: Sequence[Any], cotangents: Any) -> Any:
    """The cotangents of a lowering's operands, by loopgrad's own differentiation."""
    program = Vjp(Native(function), False)
    # A copy is a value of its own, whatever it was a view of.
    own = [to_array(x) for x in primals]
    return current().call(program, own, {})[1](cotangents)
