"""Rewriting `match` as `if`, and `yield from` as a loop, before liveness is analysed."""

from __future__ import annotations

import ast
import copy
from collections.abc import Mapping, Sequence
from typing import Any

from loopgrad.frontend.syntax import building
from loopgrad.frontend.syntax.building import all_of, call, compare, item
from loopgrad.frontend.syntax.liveness import in_scope

_MATCH_THEMSELVES = (bool, bytes, dict, float, frozenset, int, list, set, str, tuple)


# These helpers are traced, never run.


def _is_sequence(subject: Any) -> bool:
    return isinstance(subject, Sequence) and not isinstance(subject, (str, bytes, bytearray))


def _is_mapping(subject: Any) -> bool:
    return isinstance(subject, Mapping)


def _positional(subject: Any, kind: Any, number: int) -> Any:
    if hasattr(kind, "__match_args__"):
        if number < len(kind.__match_args__):
            return getattr(subject, kind.__match_args__[number])
    elif number == 0 and issubclass(kind, _MATCH_THEMSELVES):
        return subject
    raise TypeError("this class does not accept so many positional sub-patterns")


def _without(subject: Any, *keys: Any) -> Any:
    return {key: subject[key] for key in subject if key not in keys}


def _bind(name: str | None, value: ast.expr) -> list[ast.expr]:
    """A test that always holds, and assigns."""
    if name is None:
        return []
    assignment = ast.NamedExpr(ast.Name(name, ast.Store()), value)
    return [item(ast.Tuple([assignment, ast.Constant(True)], ast.Load()), ast.Constant(1))]


def _sequence_tests(patterns: Sequence[ast.pattern], subject: ast.expr) -> list[ast.expr]:
    count = len(patterns)
    star = next((k for k, x in enumerate(patterns) if isinstance(x, ast.MatchStar)), count)
    bound = (ast.Eq(), count) if star == count else (ast.GtE(), count - 1)
    tests = [call(_is_sequence, subject), compare(call(len, subject), *bound)]
    for k, pattern in enumerate(patterns):
        if isinstance(pattern, ast.MatchStar):
            middle = ast.Slice(ast.Constant(k), ast.Constant(k + 1 - count or None), None)
            tests += _bind(pattern.name, call(list, item(subject, middle)))
        else:
            tests += _tests(pattern, item(subject, ast.Constant(k if k < star else k - count)))
    return tests


def _tests(pattern: ast.pattern, subject: ast.expr) -> list[ast.expr]:
    """The tests that all hold if a subject matches. They bind the pattern's names."""
    match pattern:
        case ast.MatchValue(value):
            return [compare(subject, ast.Eq(), value)]
        case ast.MatchSingleton(constant):
            return [compare(subject, ast.Is(), constant)]
        case ast.MatchAs(inner, name):
            return [*(_tests(inner, subject) if inner else []), *_bind(name, subject)]
        case ast.MatchOr(options):
            return [building.any_of(*(all_of(*_tests(each, subject)) for each in options))]
        case ast.MatchSequence(patterns):
            return _sequence_tests(patterns, subject)
        case ast.MatchMapping(keys, patterns, rest):
            tests = [call(_is_mapping, subject)]
            for key, each in zip(keys, patterns, strict=True):
                tests += compare(key, ast.In(), subject), *_tests(each, item(subject, key))
            return tests + _bind(rest, call(_without, subject, *keys))
    assert isinstance(pattern, ast.MatchClass)
    tests = [call(isinstance, subject, pattern.cls)]
    for k, each in enumerate(pattern.patterns):
        tests += _tests(each, call(_positional, subject, pattern.cls, ast.Constant(k)))
    for name, each in zip(pattern.kwd_attrs, pattern.kwd_patterns, strict=True):
        tests.append(call(hasattr, subject, ast.Constant(name)))
        tests += _tests(each, ast.Attribute(subject, name, ast.Load()))
    return tests


class _Desugarer(ast.NodeTransformer):
    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        return node  # It is rewritten when it is called.

    def visit_Match(self, node: ast.Match) -> list[ast.stmt]:
        self.generic_visit(node)
        name = f"<subject at line {node.lineno}>"
        rest: list[ast.stmt] = []
        for case in reversed(node.cases):
            tests = _tests(case.pattern, building.load(name))
            test = all_of(*tests, *([case.guard] if case.guard else []))
            rest = [building.located(ast.If(test, case.body, rest), case.pattern)]
        return [building.located(building.assign(name, node.subject), node), *rest]

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        if not isinstance(node.value, ast.YieldFrom):
            return node
        name = f"<item at line {node.lineno}>"
        body: list[ast.stmt] = [ast.Expr(ast.Yield(building.load(name)))]
        loop = ast.For(ast.Name(name, ast.Store()), node.value.value, body, [])
        return building.located(loop, node)


def desugared(body: list[ast.stmt]) -> list[ast.stmt]:
    if not any(isinstance(node, ast.Match | ast.YieldFrom) for node in in_scope(body)):
        return body
    module = ast.Module(copy.deepcopy(body), [])
    _Desugarer().visit(module)
    return module.body
