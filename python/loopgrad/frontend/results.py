"""What a call gives back: its results as Python objects, and its writes to its arguments."""

from __future__ import annotations

import operator
from collections.abc import Callable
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

Maker = Callable[[list[Any]], Any]
"""Builds a result from a list: the compiled function's outputs, after what the binder gave."""


class Results:
    def __init__(self, outside: Guards) -> None:
        self._inputs = outside.inputs
        self._needs_row_major = current().needs_row_major
        self.extra = [variable for variable, _, _ in outside.containers]
        """The binder's variables that are needed besides the inputs."""
        self._given = {
            id(made): k for k, (_, made, _) in enumerate(outside.containers, len(self._inputs))
        }
        self._numbers: dict[Any, int] = {
            each.storage: k for k, each in enumerate(self._inputs) if each.storage
        }
        self._start = len(self._inputs) + len(self.extra)
        self.outputs: list[ir.Value] = []
        self.written: list[tuple[int, int]] = []
        """The number of each input array that is written, and of the output with its content."""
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
            for _, made, first in outside.containers
            if _tree.keys(made) != _tree.keys(first)
            or any(made[k] is not first[k] for k in _tree.keys(made))
        ]
        if self.refilled:
            outside.keep_apart()

    @property
    def needs_checking(self) -> bool:
        storages = (each.storage for each in self._inputs if each.storage)
        return bool(self._needs_row_major) or any(each.must_be_apart for each in storages)

    def _output(self, value: ir.Value) -> int:
        self.outputs.append(value)
        return self._start + len(self.outputs) - 1

    def _array(self, array: Array) -> Maker:
        if array.steps or array.storage not in self._numbers:
            number = self._output(array.read())
            if not array.steps and array.extents:
                self._numbers[array.storage] = number
            if not array.extents:
                dtype = array.dtype
                return lambda found: np.array(found[number], dtype)
            return operator.itemgetter(number)
        return operator.itemgetter(self._numbers[array.storage])

    def _content(self, container: Any) -> Maker:
        used = solid(container)
        if isinstance(used, GrownList):
            return self._rows(used, container[0].element)
        kind, keys = type(container), _tree.keys(container)
        makers = [self.maker(container[key]) for key in keys]
        if kind in (tuple, list):
            return lambda found: kind([make(found) for make in makers])
        return lambda found: _tree.build(kind, keys, [make(found) for make in makers])

    def _rows(self, items: GrownList, element: forms.Form) -> Maker:
        numbers = _tree.map_leaves(self._output, items.columns())

        def column(form: Any, where: Any, found: list[Any]) -> list[Any]:
            if isinstance(form, forms.GroupForm):
                parts = [
                    column(part, where[key], found)
                    for key, part in zip(form.keys, form.parts, strict=True)
                ]
                return [_tree.build(form.kind, form.keys, row) for row in zip(*parts, strict=True)]
            return list(found[where].tolist() if getattr(form, "weak", False) else found[where])

        return lambda found: column(element, numbers, found)

    def maker(self, value: Any) -> Maker:
        if isinstance(value, Optional):
            flag, inner = self._output(value.present), self.maker(value.value)
            return lambda found: inner(found) if found[flag] else None
        if isinstance(value, forms.Choice):
            code, options = self._output(value.code), {forms.code_for(x): x for x in value.options}
            return lambda found: options.get(found[code])
        if isinstance(value, forms.Poison):
            solid(value, "the result")
        if isinstance(value, Array):
            return self._array(value)
        if isinstance(value, Scalar):
            number, kind = self._output(value.value), value.dtype.type
            return operator.itemgetter(number) if value.weak else lambda found: kind(found[number])
        if id(value) in self._given:
            return operator.itemgetter(self._given[id(value)])
        if _tree.is_container(value):
            return self._content(value)
        if is_scalar(value) or (
            forms.is_plain(value) and not callable(value) and not isinstance(value, Foreign)
        ):
            return lambda found: value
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
                _check_row_major([inputs[k] for k in matrices], ordered_at)
            for k, reshaped, is_written, spans in targets:
                target, others = inputs[k], [inputs[j] for j in numbers if j != k]
                if any(other is target for other in others):
                    return False
                if is_written:
                    _check_writable(target, reshaped, spans)
                _check_apart(target, others, spans)
            return True

        return check


def _spans(storage: Storage) -> tuple[Span, ...]:
    return (storage.written_at,) if storage.written_at else ()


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
    if any(np.may_share_memory(target, x) and np.shares_memory(target, x) for x in others):
        raise CompileError(
            "an array that is written in place shares memory with another argument or global",
            "pass a copy of one, or pass the whole array and slice it inside the function",
            spans,
        )
