"""Programs whose source or surroundings change between calls.

Each call must give what Python gives for the function that was called, or be refused.
"""

import collections
import copy
import linecache
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
from hypothesis import strategies

import loopgrad as lg
from fuzzing import checks, generator

# Most keep the names and the constants, and many the length of the line.
_SWAPS = (
    *(("break", "continue"), (" and ", " or "), (" + ", " - "), (" < ", " > "), (" += ", " -= ")),
    *(
        ("np.sin", "np.tanh"),
        ("np.max(", "np.min("),
        (" == ", " != "),
        ("x[", "y["),
        ("0.37", "1.3"),
    ),
    *((" if ", " if not "), ("::-1", "::1"), ("t = 0.7", "t = -0.7")),
)
_EDITS = (*_SWAPS, *(pair[::-1] for pair in _SWAPS))
_ENDS_A_LOOP = re.compile(r" *(while |i\d+ )")
# The two of each pair compare equal, or are alike in another way.
_SURROUNDINGS = (
    ("0.0", "-0.0", "np.copysign(1.0, {})"),
    ("(0.0, 1)", "(-0.0, 1)", "np.copysign(1.0, {}[0])"),
    ("1", "True", "np.asarray({}).itemsize"),
    ("2", "2.0", "np.asarray({}).dtype.kind == 'f'"),
    ("np.float32(1)", "np.float64(1)", "{}.itemsize"),
    ("np.sin", "np.cos", "{}(n * 1.0)"),
    ("range(0)", "range(3, 3)", "{}.start"),
    ("{'a': 1.0, 'b': 2.0}", "{'b': 2.0, 'a': 1.0}", "list({}.values())[0]"),
    ("lambda k=1: k", "lambda k=2: k", "{}()"),
    ("np.zeros(3)", "np.ones(3)", "{}[1]"),
    ("[1.0, 2.0]", "[1.0, 2.0, 3.0]", "sum({})"),
    ("'ab'", "'abc'", "len({})"),
)
_HOLDERS = "held", "Box.held", "table['held']", "box.held"
_ENDING = """

class Box:
    pass


def called(x, y, z, n):
    return program(x, y, z, n)[0] + float({use})


box, table = Box(), {{}}
{holder} = {before}
EDITS = {edits}
"""


@strategies.composite
def cases(draw, targets):
    def pick(*options):
        return draw(strategies.sampled_from(options))

    source = draw(generator.cases(family="edits"))
    head, name, body = source.partition("def program")
    spots = [
        (len(head + name) + found.start(), old, new)
        for old, new in _EDITS
        for found in re.finditer(re.escape(old), body)
        if not _ENDS_A_LOOP.match(body[: found.end()].rpartition("\n")[2])
    ]
    (before, after, use), holder = pick(*_SURROUNDINGS), pick(*_HOLDERS)
    kind = pick(*sorted({old for _, old, _ in spots}))
    edits = {
        "spot": pick(*(spot for spot in spots if spot[1] == kind)),
        "change": f"{holder} = {after}",
        "compiles_first": pick(False, True),
    }
    ending = _ENDING.format(use=use.format(holder), holder=holder, before=before, edits=edits)
    return source + ending


def _load(path, source):
    path.write_text(source)
    scope = {"__name__": path.stem, "__file__": str(path)}
    exec(compile(source, str(path), "exec"), scope)
    return scope


def _outcome(function, compiled, case):
    """A refusal of a function that no longer matches its file is as good as the right value."""
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            expected = function(*copy.deepcopy(case.args))
    except Exception:  # An edit can make nonsense.
        return "not run"
    try:
        found = compiled(*copy.deepcopy(case.args))
    except lg.CompileError as error:
        assert error.hint, error
        return "refused after an edit"
    if abs(expected) < 1e6 and not np.isclose(found, expected, case.tolerance, case.tolerance):
        raise AssertionError(f"found {found}\nexpected {expected}")
    return "agreed"


def check(path, loaded):
    edits, source, case = loaded["EDITS"], path.read_text(), checks.Case(path, loaded)
    start, old, new = edits["spot"]
    edited = source[:start] + new + source[start + len(old) :]
    if case.is_ill_conditioned() or case.reads_what_it_overwrites():
        return "not run"
    try:
        compile(edited, "", "exec")
    except SyntaxError:
        return "not run"
    with tempfile.TemporaryDirectory() as folder:
        first = _load(file := Path(folder, "edited.py"), source)
        function, outcomes = first["called"], collections.Counter()
        compiled = lg.jit(function)
        if edits["compiles_first"]:
            outcomes[_outcome(function, compiled, case)] += 1
            exec(edits["change"], first)
            outcomes[_outcome(function, compiled, case)] += 1
        second = _load(file, edited)["called"]
        outcomes[_outcome(second, lg.jit(second), case)] += 1
        linecache.checkcache()
        outcomes[_outcome(function, lg.jit(function), case)] += 1
    return outcomes.most_common(1)[0][0]
