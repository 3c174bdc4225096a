"""What the frontend's tests share."""

import copy
import inspect
import linecache
import pickle
import uuid

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same


def agrees(function, *calls, strict=False):
    """One compiled function does as NumPy does for each tuple of arguments, errors included."""
    compiled = lg.jit(function)
    for args in calls:
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        try:
            with np.errstate(all="ignore"):
                expected = function(*theirs)
        except Exception as error:
            with pytest.raises(type(error), match=r"line \d+"):
                compiled(*ours)
        else:
            assert_same(compiled(*ours), expected, strict=strict)
            assert_same(ours, theirs, strict=strict)


def marked_line(function):
    """The number of the line that ends in `# here`."""
    lines, first = inspect.getsourcelines(function)
    return first + next(k for k, line in enumerate(lines) if line.rstrip().endswith("# here"))


def refused(function, *args, match=None, transform=lg.jit):
    """A CompileError with the marked line, a caret and a hint, which survives pickling."""
    with pytest.raises(lg.CompileError, match=match) as caught:
        transform(function)(*args)
    error = caught.value
    assert (error.filename, error.lineno) == (inspect.getfile(function), marked_line(function))
    assert "^" in str(error)
    assert error.hint
    assert "internal" not in error.message
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def cell(source, scope=None):
    """Run some source as a notebook runs a cell. Returns its variables."""
    name, scope = f"<cell-{uuid.uuid4()}>", {"np": np} if scope is None else scope
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), scope)
    return scope


def collector(found):
    """A decorator that adds a program to a list."""
    return lambda function: found.append(function) or function
