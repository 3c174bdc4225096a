"""The kinds of programs that the fuzzer draws. A file names its family in its `SETTINGS`."""

import functools
import re
import runpy

import loopgrad as lg
from fuzzing import (
    checks,
    complex_programs,
    edits,
    generator,
    iterations,
    long_sums,
    nest_programs,
    nests,
    objects,
    singular,
)

_FAMILIES = {
    "programs": (generator.cases, checks.check),
    "integers": (functools.partial(generator.cases, family="integers"), checks.check),
    "objects": (objects.cases, checks.check),
    "complex": (complex_programs.cases, complex_programs.check),
    "singular": (singular.cases, singular.check),
    "iterations": (iterations.cases, iterations.check),
    "long_sums": (long_sums.cases, long_sums.check),
    "edits": (edits.cases, edits.check),
    "nests": (nest_programs.cases, nests.check),
}
NAMES = tuple(_FAMILIES)
MIX = (*NAMES, *["programs", "singular", "programs", "iterations", "programs"] * 2)
"""Batches take their families from this in turn."""


def cases(family, targets=("cpu",)):
    """The source of a file that `check` takes."""
    return _FAMILIES[family][0](targets)


def check(path):
    """How the program in a file fared. Anything that it raises is a fault."""
    loaded = runpy.run_path(str(path))
    try:
        return _FAMILIES[loaded["SETTINGS"]["family"]][1](path, loaded)
    except lg.CompileError as error:
        # Only a refusal that is meant for users has a hint.
        if not error.hint or not any(span.file == str(path) for span in error.trace):
            raise
        return f"refused: {re.sub(r'`[^`]*`', '`_`', error.message)}"
