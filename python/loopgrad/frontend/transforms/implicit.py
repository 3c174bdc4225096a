"""Tracing `custom_root` and `custom_linear_solve`.

Where no derivative is being taken, each is just a call of its solver.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from loopgrad import staging
from loopgrad.errors import CompileError
from loopgrad.frontend.control.prelude import unchanged
from loopgrad.frontend.tracer.dispatch import traces
from loopgrad.frontend.tracer.outlining import Outlined, aval_of, enclosing_orders, outline
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.transforms import rule_values, states
from loopgrad.frontend.transforms.conjugation import conjugate, imaginary
from loopgrad.frontend.transforms.fixed_trees import fixed_tree
from loopgrad.ir import functions, walk
from loopgrad.ir.diff.linear_solves import LinearSolve
from loopgrad.staging import Native, solvers, tolerances
from loopgrad.support import trees


def _call(function: Any, *args: Any) -> Any:
    return current().call(function, args, {})


def _stopped(value: Any) -> Any:
    return _call(staging.StopGradient(), value)


def _numbers(tree: Any, what: str) -> Any:
    tree = fixed_tree(tree, what)
    leaves = [leaf for leaf in trees.leaves(tree) if leaf is not None]
    if not leaves or not all(map(states.is_numeric, leaves)):
        raise CompileError(tolerances.bad_vector(what), "let the functions capture anything else")
    return tree


def _solved(solve: Any, function: Any, given: Any, role: str, has_aux: bool) -> tuple[Any, Any]:
    """Call a solver. Returns its solution, which has the shapes of `given`, and its aux or None."""
    found, aux = _call(solve, function, rule_values.copied(given)), None
    if has_aux:
        found = fixed_tree(found, f"the result of {role}")
        if not (isinstance(found, tuple | list) and len(found) == 2):
            raise CompileError(tolerances.needs_pair(role), "return `(solution, aux)`")
        found, aux = found
    found = fixed_tree(found, f"the result of {role}")
    states.conform(given, found, role, promote=True)
    return found, aux


def _is_differentiated() -> bool:
    return any(enclosing_orders().values())


def _require_floats(solution: Any) -> None:
    if not all(
        leaf is None or rule_values.is_differentiable(leaf) for leaf in trees.leaves(solution)
    ):
        raise CompileError(
            "solve must return floating-point numbers for its solution to have a derivative",
            "start from floats such as `0.0`, and return anything else with `has_aux=True`",
        )


def _typed(function: Any, role: str) -> Native:
    """Wrap a function of a vector, so that its result has that vector's nesting and types."""
    return Native(lambda x: states.conform(x, _call(function, x), role, promote=False))


def _jacobian(function: Any, x: Any) -> Native:
    return Native(lambda v: _call(staging.Jvp(function, False), (x,), (v,))[1])


def _transposed_jacobian(function: Any, x: Any) -> Native:
    return Native(lambda v: _call(staging.Vjp(function, False), x)[1](v)[0])


def _outline(code: Callable[[Any], Any], inputs: Any, role: str, has_aux: bool = False) -> Outlined:
    return outline(
        lambda given, _: code(given), inputs, role=role, has_aux=has_aux, orders=0, is_solved=True
    )


@traces(solvers.Root)
def _root(program: solvers.Root, args: Sequence[Any], _: dict[str, Any]) -> Any:
    guess = _numbers(args[0], "initial_guess")
    # The solver is ordinary code, which no derivative enters. The op only marks its result.
    x, aux = _solved(program.solve, program.function, guess, "solve", program.has_aux)
    if not _is_differentiated():
        return rule_values.copied((x, aux) if program.has_aux else x)
    _require_floats(x)
    (x, aux), f = _stopped((x, aux)), _typed(program.function, "f")

    def solver(linearize: Callable[[Any, Any], Native], convert: Callable[[Any], Any]) -> Outlined:
        def code(given: Any) -> Any:
            right, point = given
            found, _ = _solved(
                program.tangent_solve, linearize(f, point), convert(right), "tangent_solve", False
            )
            return convert(states.conform(right, found, "tangent_solve", promote=False))

        # Like a custom rule, this is part of a derivative, so it may transpose a custom_vjp.
        inputs = rule_values.copied(x), x
        return outline(lambda given, _: code(given), inputs, role="tangent_solve", orders=-1)

    residual = _outline(f, x, "f")
    parts = [residual, solver(_jacobian, unchanged), solver(_transposed_jacobian, conjugate)]
    captured, made = states.with_shared_captures(parts)
    symbols = dict(
        zip(("callee", "solver", "transposed"), map(functions.symbol, made), strict=True)
    )
    operands = [*residual.operands[: residual.count], *captured]
    op = current().b.op("diff.root", operands, residual.types, symbols)
    x = residual.as_inputs(walk.results(op))
    return (x, aux) if program.has_aux else x


@traces(solvers.LinearSolve)
def _linear_solve(program: solvers.LinearSolve, args: Sequence[Any], _: dict[str, Any]) -> Any:
    right, has_aux = _numbers(args[0], "b"), program.has_aux
    if not _is_differentiated():
        x, aux = _solved(program.solve, program.function, right, "solve", has_aux)
        return rule_values.copied((x, aux) if has_aux else x)
    solutions = []

    def solver(solve: Any, function: Any, role: str, *, is_transposed: bool = False) -> Outlined:
        convert = conjugate if is_transposed else unchanged

        def code(given: Any) -> tuple[Any, Any]:
            x, aux = _solved(solve, function, convert(given), role, has_aux)
            solutions.append((aval_of(x, f"the result of {role}"), x))
            return convert(states.conform(given, x, role, promote=not is_transposed)), aux

        return _outline(code, right, role, has_aux=True)

    # A derivative solves for a right-hand side that has the solution's type. So widen `b` until its
    # type holds both.
    while True:
        first = solver(program.solve, program.function, "solve")
        if (aval := first.output_aval.parts[0]) == aval_of(right, "b"):
            break
        right = states.converted(aval, right)
    _require_floats(right)
    matvec = _typed(program.function, "matvec")
    parts = [_outline(matvec, right, "matvec"), first]
    if program.transpose_solve is not None:
        vecmat = program.function if program.symmetric else _transpose(matvec, right)
        parts.append(solver(program.transpose_solve, vecmat, "transpose_solve", is_transposed=True))
    elif program.symmetric and any(imaginary(aval)):  # The matrix of its parts is not symmetric.
        parts.append(solver(program.solve, program.function, "solve", is_transposed=True))
    captured, made = states.with_shared_captures(parts)
    transposed = made[2] if len(made) > 2 else made[1] if program.symmetric else None
    solve = LinearSolve(made[0], made[1], transposed, first.operands[: first.count], captured)
    results = solve.emit(current().b)
    aval, model = solutions[0]
    x = states.converted(aval, _ordered_as(model, first.as_inputs(results[: first.count])))
    return (x, first.rebuild(results)[1]) if has_aux else x


def _transpose(matvec: Native, model: Any) -> Native:
    """The transpose of `matvec`. A linear function's Jacobian is constant, so take it at zero."""

    def product(vector: Any) -> Any:
        vector = states.conform(model, vector, "transpose_solve", promote=False)
        origin = trees.map_leaves(states.zero_like, vector)
        return _transposed_jacobian(matvec, current().register(origin))(vector)

    return Native(product)


def _ordered_as(model: Any, value: Any) -> Any:
    """`value`, in the kinds of container that `model` has."""
    return current().register(trees.map_leaves(lambda _, leaf: leaf, model, value))
