"""What is refused says where and why. Limits hold, and the work does not grow with the input."""

import itertools
import random

import numpy as np
import pytest

import loopgrad as lg
from helpers.frontend_checks import cell, collector, refused
from helpers.oracle import check
from loopgrad.frontend.interpreter import statements
from loopgrad.frontend.tracer import dispatch

PROGRAMS = []
refusal = collector(PROGRAMS)
COUNT = 0


@refusal
def catches_a_group(x):
    try:  # here
        return x
    except* ValueError:
        pass


@refusal
def returns_a_generator(x):
    def items():
        yield x

    return items()  # here


@refusal
def assigns_a_global(x):
    global COUNT
    COUNT += 1  # here


@refusal
def draws_with_python(x):
    return x + random.betavariate(1, 2)  # here


@refusal
def undefined(x):
    return x + missing  # noqa: F821  # here


@refusal
def shapes_differ(x):
    return x + np.ones(4)  # here


@refusal
def loop_changes_a_shape(x):
    for _ in range(5):  # here
        x = np.concatenate([x, x])
    return x


@refusal
def branch_changes_a_shape(x):
    y = x if x[0] > 0 else x[1:]
    return y * 2  # here


@refusal
def array_as_a_condition(x):
    if x > 0:  # here
        return x


@refusal
def counts_what_may_be_none(x):
    return [1 if x[0] > 0 else None].count(None)  # here


@refusal
def result_has_two_shapes(x):
    if x[0] > 0:
        return x
    return x[1:]  # here


@refusal
def joins_with_a_subscript(x):
    return np.r_["0,2", x, x]  # here


@refusal
def flattens_and_writes_a_view_with_gaps(x):
    base = x * 1
    part = base[::2] if x[0] > 0 else base[:2]
    part.ravel()[0] = 5.0  # here
    return part


@refusal
def unknown_method(x):
    return x.tobytes()  # here


@refusal
def wrong_number_of_arguments(x):
    return (lambda y: y)(x, x)  # here


@refusal
def array_is_called(x):
    return x(1)  # here


@refusal
def float_as_a_bound(x):
    for _ in range(x[0]):  # here
        pass


@refusal
def unrolls_too_far(x):
    parts = [x, x[1:]]
    for i in range(10**9):  # here
        parts[i % 2] += 1


@refusal
def list_is_too_long(x):
    return [0.0] * 10**10  # here


@refusal
def array_is_too_long_to_unpack(x):
    return (*np.zeros(10**6),)  # here


@pytest.mark.parametrize("function", PROGRAMS)
def test_refused(function):
    refused(function, np.ones(3))


@pytest.mark.slow
def test_too_many_operations():
    def doubling(k):
        return 1 if k == 0 else doubling(k - 1) + doubling(k - 1)

    with pytest.raises(lg.CompileError, match="100,000 operations"):
        lg.jit(lambda: doubling(40))()


def test_a_refusal_shows_the_calls_that_lead_to_it():
    with pytest.raises(lg.CompileError) as caught:
        lg.jit(lambda x: shapes_differ(x))(np.ones(3))
    assert [span.show().splitlines()[1].split()[0] for span in caught.value.trace] == [
        "lg.jit(lambda",
        "return",
    ]


def test_unsupported_arguments_and_results():
    cyclic = []
    cyclic.append(cyclic)
    for argument in (np.ones(2, object), np.ma.ones(2), cyclic):
        with pytest.raises(lg.CompileError, match="Hint"):
            lg.jit(lambda x: x)(argument)


@pytest.mark.parametrize("kind", [KeyError, IndexError, AssertionError, ZeroDivisionError])
def test_a_fault_of_the_tracer_is_not_the_programs(monkeypatch, kind):
    def broken(*_):
        raise kind

    monkeypatch.setitem(dispatch.METHODS, "__getitem__", broken)
    with pytest.raises(lg.CompileError, match="internal error"):
        lg.jit(lambda x: x[0]).lower(np.ones(2))


def nest(depth, header, *body):
    lines = ["def f(x, y, n):", "    total = 0"]
    for level in range(1, depth + 1):
        lines += ["    " * level + line.format(k=level) for line in header]
    lines += ["    " * (depth + 1) + line for line in body]
    return cell("\n".join([*lines, "    return total, x, y", ""]))["f"]


NESTS = {
    "branches": (20, ["if x[0] > -{k}:"], "total = total + x[1]"),
    "early returns": (20, ["if x[0] > {k}: return total, x, y", "if n:"], "total += x[1]"),
    "loops": (10, ["for i{k} in range(n):"], "total += x[0]", "x[0] *= 0.5"),
    "loops that break": (
        10,
        ["for i{k} in range(n):", "    if total > 99: break"],
        "total += x[0]",
    ),
    "loops that swap": (10, ["for i{k} in range(n):"], "x[0] += y[1]", "x, y = y, x"),
    "peeled loops": (10, ["for i{k} in range(1):"], "total = total + x"),
}


@pytest.mark.parametrize("kind", NESTS)
def test_tracing_does_not_multiply_with_depth(monkeypatch, kind):
    traced, original = [], statements.Statements.statement

    def counted(self, node):
        traced.append(node)
        original(self, node)

    monkeypatch.setattr(statements.Statements, "statement", counted)
    depth, *shape = NESTS[kind]
    check(nest(depth, *shape), np.ones(2), np.ones(2), 2, strict=False)
    assert len(traced) <= 3 * depth**2


def test_size_does_not_depend_on_trip_counts():
    def program(trips):
        def simulate(x):
            states, table = [], [0.0] * trips
            for i in range(trips):
                x = np.sin(x) + sum(j * x for j in range(trips))
                table[i] = x[0]
                states.append(x)
            return np.stack(states).sum() + sum(table)

        return lg.grad(simulate).lower(np.ones(3)).text("differentiated")

    assert program(100).count("\n") == program(5000).count("\n")


def test_nested_unrolling_is_refused_before_it_is_done():
    def nested(x):
        for _ in ["row"] * 1000:  # here
            for _ in ["column"] * 500:
                x = x * 0.5 + x
        return x

    refused(nested, 1.0, match="100,000 operations")


def test_an_exception_that_needs_more_than_a_message():
    class Diverged(Exception):
        def __init__(self, step, size):
            super().__init__(step, size)

    def solve(x):
        if x > 1:
            raise Diverged(1, 2.0)  # here
        return x

    refused(solve, 1.0, match="more than a message")


def test_a_loop_cannot_write_to_what_a_lazy_iterator_reads():
    def pairs(x):
        for i, (a, b) in enumerate(itertools.pairwise(x)):  # here
            x[i + 1 :] += a * b

    refused(pairs, np.ones(4), match="its iterator reads")


@pytest.mark.parametrize(
    "function, problem",
    [
        (lambda x: {1: 0} if x[0] else {1.0: 0}, r"keys \[1\] or a dict with keys \[1.0\]"),
        (lambda x: bool(x[x > 0]), "may not have exactly one element"),
        (lambda x: str([x[0]]).split(), "needs a string that is known"),
        (lambda x: isinstance({1}, set), "does not keep the exact class"),
    ],
)
def test_what_the_trace_does_not_know_is_refused(function, problem):
    with pytest.raises(lg.CompileError, match=problem):
        lg.jit(function)(np.ones(2))


def test_a_growing_array_is_shown_with_its_first_shapes():
    def doubling(x):
        for _ in range(3):  # here
            x = np.concatenate([x, x])
        return x

    refused(doubling, np.ones(2), match=r"shape \(2,\) to an array of shape \(4,\)")
