"""What a call gives back: its results as Python objects, and its writes to its arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from mlir import ir

from loopgrad import _tree
from loopgrad.errors import CompileError, Span
from loopgrad.frontend import forms
from loopgrad.frontend.forms import Optional
from loopgrad.frontend.guards import Foreign, Guards
from loopgrad.frontend.lists import GrownList
from loopgrad.frontend.native import solid
from loopgrad.frontend.storage import AliasError, Storage
from loopgrad.frontend.trace import current
from loopgrad.frontend.values import Array, Scalar, is_scalar
from loopgrad.ir.types import HALVES, element_of, is_tensor
from loopgrad.runtime.device.arrays import shares_memory
from loopgrad.runtime.results import Outcome, Recipe


class Results:
    def __init__(self, outside: Guards) -> None:
        self._inputs = outside.inputs
        self._needs_row_major = current().needs_row_major
        self.extra = [each.variable for each in outside.containers]
        """The binder's variables that are needed besides the inputs."""
        self._given = {id(x.traced): k for k, x in enumerate(outside.containers, len(self._inputs))}
        self._numbers: dict[Any, int] = {
            each.storage: k for k, each in enumerate(self._inputs) if each.storage
        }
        self._start = len(self._inputs) + len(self.extra)
        self.outputs: list[ir.Value] = []
        self.written: list[tuple[int, int]] = []
        for k, each in enumerate(self._inputs):
            if each.storage and each.storage.state.stale is not False:
                error = AliasError(each.storage.state.stale)
                error.trace = _spans(each.storage)
                raise error
            if each.storage and each.storage.read() != each.first:
                self.written.append((k, self._output(each.storage.read())))
        for given in outside.containers:
            solid(given.traced)
        self.refilled = [
            (self._given[id(made)], self._content(made))
            for _, made, first, _ in outside.containers
            if _tree.keys(made) != _tree.keys(first)
            or any(made[k] is not first[k] for k in _tree.keys(made))
        ]
        if self.refilled:
            outside.keep_apart()

    @property
    def needs_checking(self) -> bool:
        storages = (each.storage for each in self._inputs if each.storage)
        return bool(self._needs_row_major) or any(each.must_be_apart for each in storages)

    def outcome(self, value: Any) -> Outcome:
        return Outcome(
            self._recipe(value), len(self._inputs), len(self.extra), self.written, self.refilled
        )

    def _output(self, value: ir.Value) -> int:
        is_half = not is_tensor(value) and element_of(value) in HALVES
        self.outputs.append(current().b.convert(value, "f32") if is_half else value)
        return self._start + len(self.outputs) - 1

    def _array(self, array: Array) -> Recipe:
        if array.steps or array.storage not in self._numbers:
            number = self._output(array.read())
            if not array.steps and array.extents:
                self._numbers[array.storage] = number
            return ("take", number) if array.extents else ("array", number, array.dtype.name)
        return "take", self._numbers[array.storage]

    def _content(self, container: Any) -> Recipe:
        used = solid(container)
        if isinstance(used, GrownList):
            return _rows(container[0].element, _tree.map_leaves(self._output, used.columns()))
        keys = _tree.keys(container)
        return "group", type(container), keys, [self._recipe(container[key]) for key in keys]

    def _recipe(self, value: Any) -> Recipe:
        if isinstance(value, Optional):
            return "optional", self._output(value.present), self._recipe(value.value)
        if isinstance(value, forms.Choice):
            options = list(value.options)
            return "choice", self._output(value.code), [*map(forms.code_for, options)], options
        if isinstance(value, forms.Poison):
            solid(value, "the result")
        if isinstance(value, Array):
            return self._array(value)
        if isinstance(value, Scalar):
            number = self._output(value.value)
            return ("take", number) if value.weak else ("scalar", number, value.dtype.name)
        if id(value) in self._given:
            return "take", self._given[id(value)]
        if _tree.is_container(value):
            return self._content(value)
        if is_scalar(value) or (
            forms.is_plain(value) and not callable(value) and not isinstance(value, Foreign)
        ):
            return "constant", value
        raise CompileError(
            f"compiled code cannot return {getattr(value, '_shown', 'this kind of object')}",
            "return arrays, numbers, and tuples, lists and dicts of them",
        )

    def write_checker(self) -> Callable[[list[Any]], bool]:
        """A function of the inputs that raises if they cannot be written as the trace assumed.

        It gives False if two of them are one array, which a new trace can honour.
        """
        arrays = {k: each.storage for k, each in enumerate(self._inputs) if each.storage}
        numbers = list(arrays)
        targets = [
            (k, storage.reshaped, storage.last_write > 0, _spans(storage))
            for k, storage in arrays.items()
            if storage.must_be_apart
        ]

        ordered_at = self._needs_row_major
        matrices = [k for k, storage in arrays.items() if len(storage.extents) > 1]

        def check(inputs: list[Any]) -> bool:
            if ordered_at:
                _check_row_major(_on_host(inputs[k] for k in matrices), ordered_at)
            for k, reshaped, is_written, spans in targets:
                target, others = inputs[k], [inputs[j] for j in numbers if j != k]
                if any(other is target for other in others):
                    return False
                if is_written and isinstance(target, np.ndarray):
                    _check_writable(target, reshaped, spans)
                _check_apart(target, others, spans)
            return True

        return check


def _rows(form: Any, numbers: Any) -> Recipe:
    if not isinstance(form, forms.GroupForm):
        return "column", numbers, getattr(form, "weak", False)
    parts = [_rows(part, numbers[key]) for key, part in zip(form.keys, form.parts, strict=True)]
    return "rows", form.kind, list(form.keys), parts


def _spans(storage: Storage) -> tuple[Span, ...]:
    return (storage.written_at,) if storage.written_at else ()


def _on_host(arrays: Iterable[Any]) -> list[Any]:
    """An array on a device is dense."""
    return [each for each in arrays if isinstance(each, np.ndarray)]


def _check_writable(target: Any, reshaped: bool, spans: tuple[Span, ...]) -> None:
    if not target.flags.writeable:
        raise ValueError(
            "\n".join(["assignment destination is read-only", *(span.show() for span in spans)])
        )
    if reshaped and not target.flags.c_contiguous:
        raise CompileError(
            "an argument that is reshaped and written in place must be in C order",
            "pass `np.ascontiguousarray(...)` of it",
            spans,
        )
    if target.size and any(
        n > 1 and not stride for n, stride in zip(target.shape, target.strides, strict=True)
    ):
        raise CompileError(
            "an array that is written in place has several elements in one place in memory",
            "pass a copy of it",
            spans,
        )


def _check_row_major(arrays: list[Any], span: Span) -> None:
    """NumPy lays out a result as its operands are, which decides whether `reshape` gives a view."""
    for array in arrays:
        strides = [abs(step) for n, step in zip(array.shape, array.strides, strict=True) if n > 1]
        if strides != sorted(strides, reverse=True):
            raise CompileError(
                "an array that is reshaped and written in place needs arguments in C order",
                "pass `np.ascontiguousarray(...)` of them",
                (span,),
            )


def _check_apart(target: Any, others: list[Any], spans: tuple[Span, ...]) -> None:
    if any(shares_memory(target, x) for x in others):
        raise CompileError(
            "an array that is written in place shares memory with another argument or global",
            "pass a copy of one, or pass the whole array and slice it inside the function",
            spans,
        )
