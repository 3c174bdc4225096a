"""Writing a compiled call as an artifact."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
from pathlib import Path
from typing import Any

import numpy as np

from loopgrad.driver import compiler, generality, layouts, loading, pipeline
from loopgrad.driver.options import CompileOptions
from loopgrad.driver.specialization import bind_first_call
from loopgrad.errors import Error
from loopgrad.frontend import entry
from loopgrad.ir import packed, walk
from loopgrad.ir.context import compiling
from loopgrad.runtime import artifact, literals
from loopgrad.runtime.device.arrays import DeviceArray
from loopgrad.runtime.signature import Pattern
from loopgrad.runtime.stacking import type_name
from loopgrad.staging.assumptions import Assumption, Failure, History
from loopgrad.staging.dynamic import Declaration
from loopgrad.staging.extents import GENERAL, ExtentHistory, ExtentPolicy
from loopgrad.staging.identity import innermost
from loopgrad.support import trees


def _traces(program: Any, args: Any, kwargs: Any, policy: ExtentPolicy) -> list[entry.TracedCall]:
    """An artifact cannot be compiled again, so it has dynamic broadcasting wherever it applies.

    With symbolic extents that is nearly everywhere, so a trace without it then comes first.
    """
    history = History(extents=policy.history)
    failure = Failure(Assumption.NO_DYNAMIC_BROADCAST, "an artifact cannot assume this")
    first = last = compiler.trace(program, args, kwargs, history, policy)
    while last.no_broadcast_sites:
        history.broadcasts.update(dict.fromkeys(last.no_broadcast_sites, failure))
        last = compiler.trace(program, args, kwargs, history, policy)
    is_alike = first.outcome == last.outcome and first.places == last.places
    return [first, last] if policy.symbolic and is_alike and first is not last else [last]


class _Patterns:
    def __init__(self, traced: entry.TracedCall) -> None:
        self._numbers = {place.path: k for k, place in enumerate(traced.places)}
        self._forms = traced.stacked
        self._seen: dict[int, Pattern] = {}
        self.used: set[int] = set()

    def of(self, value: Any, path: str) -> Pattern:
        if path in self._forms:
            numbers = [k for own, k in self._numbers.items() if own.startswith(f"{path}[:]#")]
            self.used.update([*numbers, self._numbers[path]])
            return ["stacked", self._forms[path], numbers, self._numbers[path]]
        if isinstance(value, complex | np.complexfloating) and f"{path}.real" in self._numbers:
            numbers = [self._numbers[f"{path}.{part}"] for part in ("real", "imag")]
            self.used.update(numbers)
            return ["complex", *numbers, type_name(value)]
        if (number := self._numbers.get(path)) is not None:
            self.used.add(number)
        elif id(value) in self._seen:
            return self._seen[id(value)]
        found: Pattern = ["fixed", value] if number is None else ["input", number, type_name(value)]
        if number is not None and "complex" in str(getattr(value, "dtype", "")):
            found = ["pairs", *found[1:]]
        if trees.is_container(value):
            keys = trees.keys(value)
            parts = [self.of(value[key], f"{path}[{key!r}]") for key in keys]
            found = ["group", isinstance(value, dict), keys, parts, number, type_name(value)]
        if number is not None and (found[0] == "group" or hasattr(value, "__dlpack__")):
            self._seen[id(value)] = found
        return found


def _private(value: Any, made: dict[int, Any]) -> Any:
    """A copy of the arguments, so that the trace does not assume that one aliases a global."""
    if id(value) not in made:
        if trees.is_container(value):
            keys = trees.keys(value)
            made[id(value)] = trees.build(
                type(value), keys, [_private(value[k], made) for k in keys]
            )
        elif isinstance(value, np.ndarray) and not value.flags.writeable:
            made[id(value)] = value.view()  # It may be broadcast, and too large to copy.
        elif isinstance(value, np.ndarray | DeviceArray):
            made[id(value)] = copy.deepcopy(value)
        else:
            made[id(value)] = copy.copy(value) if hasattr(value, "__dlpack__") else value
    return made[id(value)]


def _names_its_keywords(program: Any) -> bool:
    """Whether the function has no `**kwargs`, so that the order of keywords cannot matter."""
    function = innermost(program)
    return inspect.isfunction(function) and not function.__code__.co_flags & inspect.CO_VARKEYWORDS


def _encoded(value: Any, role: str) -> Any:
    try:
        return literals.encode(value)
    except TypeError as error:
        raise Error(
            f"an artifact cannot {role} {error}: use arrays, numbers, strings and None, and "
            "tuples, lists and dicts of them"
        ) from None


def _without_objects(traced: entry.TracedCall, arguments: set[int]) -> list[Any]:
    """The fields of an outcome that an artifact stores. It cannot store a class."""
    *fields, classes, _, _ = traced.outcome
    if classes or not arguments.issuperset(range(traced.outcome.inputs, len(traced.places))):
        raise Error(
            "an artifact cannot return or change an object: take and return its attributes, in "
            "tuples, lists and dicts"
        )
    return fields


def export(
    path: Path, program: Any, args: Any, kwargs: Any, target_name: str, declaration: Declaration
) -> None:
    options = dataclasses.replace(CompileOptions.named(target_name), is_exported=True)
    args, kwargs = _private((args, kwargs), {})
    build = functools.partial(_contents, program, args, kwargs, options)
    history = ExtentHistory(declaration)
    artifact.write(
        path, *generality.most_general(build, history, GENERAL, program, is_exported=True)
    )


def _contents(
    program: Any, args: Any, kwargs: Any, options: CompileOptions, policy: ExtentPolicy
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """An artifact's manifest and its other files."""
    with compiling():
        traced, *general = _traces(program, args, kwargs, policy)
        if traced.generators:
            raise Error(
                "an artifact cannot use a random generator from outside, or one without a seed: "
                "pass a seed, and make the generator from it"
            )
        patterns = _Patterns(traced)
        positional, keywords = patterns.of(args, "args"), patterns.of(kwargs, "kwargs")
        keywords = [*keywords[:-1], None] if _names_its_keywords(program) else keywords
        arguments = _encoded([positional, keywords], "take")
        outcome = _encoded(_without_objects(traced, patterns.used), "return")
        inputs = bind_first_call(general[0] if general else traced, program, args, kwargs)
        # An artifact cannot be compiled again, so it takes run-time strides wherever they cost
        # little.
        large = layouts.large_arguments(traced.module)
        modules = [each.module for each in (traced, *general)]
        for module in modules:
            packed.thaw(walk.functions(module.operation)[entry.ENTRY])
            layouts.mark(module, {k: (None,) * inputs[k].ndim for k in large})
        if loading.has_plain_derivatives(traced.module.operation):
            modules[1:] = [loading.careful_module(loading.text_of(modules[-1]))]
        executable, *careful = (pipeline.build(x.operation, entry.ENTRY, options) for x in modules)
    captured = [k for k in range(traced.outcome.inputs) if k not in patterns.used]
    if any(number in captured for number, _ in traced.outcome.written):
        raise Error(
            "an artifact cannot write to a global or captured array: pass it as an argument"
        )
    ports = executable.arguments
    name, code, needs = options.hardware.artifact_code(executable.code)
    arrays = [k for k in captured if ports[k].shape is not None]
    manifest = {
        "hardware": dataclasses.asdict(options.hardware),
        "needs": needs,
        "code": name,
        "executable": executable.described(),
        "arguments": arguments,
        "assumes": [each.name for each in traced.requirements],
        "outcome": outcome,
        "symbols": [each for each in traced.symbols if len(each) > 1],
        "arrays": arrays,
        "numbers": [
            (k, literals.encode(np.asarray(inputs[k])[()])) for k in captured if k not in arrays
        ],
        "exceptions": {
            own: next(base.__name__ for base in kind.__mro__ if base.__module__ == "builtins")
            for own, kind in traced.exceptions.items()
        },
    }
    files = {f"input{k}": np.asarray(inputs[k], ports[k].element.numpy).tobytes() for k in arrays}
    for each in careful:
        suffix, content, _ = options.hardware.artifact_code(each.code)
        files[f"careful.{suffix}"] = content
        manifest["careful"] = {"code": f"careful.{suffix}", "executable": each.described()}
    return manifest, {name: code, **files}
