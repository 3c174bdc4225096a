"""Long lists of like items, which a trace takes as a few arrays and can loop over.

That serves a function that only reads such a list, mostly in loops. For any other, the trace is
refused, and the driver traces it again with each item as a value of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from loopgrad.dtypes import F64, INDEX, SUPPORTED, dtype_named, is_number
from loopgrad.errors import CompileError
from loopgrad.frontend.boundary.places import Place
from loopgrad.frontend.control.iterables import SHORT_LIST
from loopgrad.frontend.tracer.abstract_values import (
    AbstractArray,
    AbstractContainer,
    AbstractRagged,
    AbstractScalar,
    AbstractValue,
    for_variants,
)
from loopgrad.frontend.tracer.complex_values import parts_of
from loopgrad.frontend.tracer.merged_values import TensorList
from loopgrad.frontend.tracer.number_types import Variant
from loopgrad.frontend.tracer.objects import reachable
from loopgrad.frontend.tracer.storage import AliasToken, StackedToken
from loopgrad.frontend.tracer.tensor_lists import leaf_avals
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import PYTHON_ELEMENTS, Array, element_for
from loopgrad.ops import elementwise
from loopgrad.runtime.stacking import Form, Unlike, stack, type_name
from loopgrad.staging.extents import Axis, ExtentPolicy
from loopgrad.support import trees

# Unrolling takes a moment for each item, and as long as a whole compile for each new shape.
_FEW_ARRAYS, _FEW_RAGGED = 16, 8
# Larger matrices of one shape are likely a network's weights, which are not worth a copy per call.
_LARGE_MATRIX_BYTES, _MANY_MATRICES = 64 << 10, 64
_MAX_COLUMNS = 16
_RAGGED = -1  # What the history records as the extent of arrays that differ.


class StackedList(NamedTuple):
    place: Place
    real: list[Any]
    form: Form
    token: AliasToken


def _is_real(dtype: np.dtype[Any]) -> bool:
    return any(dtype == each.numpy and not each.is_complex for each in SUPPORTED)


class _Forms:
    """Guesses a list's form from its first item and its lengths. `stack` checks the guess."""

    def __init__(self, policy: ExtentPolicy) -> None:
        self._policy = policy
        self._lengths: list[list[int]] = []
        self.extents: dict[Axis, int] = {}
        self.shortest = SHORT_LIST
        """The most items at which unrolling is still as good."""
        self.has_large_matrices = False
        self.columns = 0

    def _array(self, items: Sequence[Any], path: str) -> Form:
        first = items[0]
        if not all(type(x) is np.ndarray and x.ndim == first.ndim > 0 for x in items):
            raise Unlike
        lengths, axis = [len(x) for x in items], Axis(path, 0, first.ndim)
        self.extents[axis] = extent = len(first) if len(set(lengths)) == 1 else _RAGGED
        axes = self._policy.history.declaration.axes_at(path)
        is_declared = axes is None or 0 in dict(axes)
        if extent == _RAGGED or is_declared or self._policy.has_changed(axis, extent):
            if lengths not in self._lengths:
                self._lengths.append(lengths)
            self.shortest = min(self.shortest, _FEW_RAGGED)
            return "ragged", first.dtype.name, first.shape[1:], self._lengths.index(lengths)
        self.shortest = min(self.shortest, _FEW_ARRAYS)
        self.has_large_matrices |= first.ndim > 1 and first.nbytes > _LARGE_MATRIX_BYTES
        return "array", first.dtype.name, first.shape

    def of(self, items: Sequence[Any], path: str) -> Form:
        first = items[0]
        if trees.is_container(first):
            keys = trees.keys(first)
            is_alike = all(type(x) is type(first) and trees.keys(x) == keys for x in items)
            is_plain = all(type(key) is str for key in keys) or not isinstance(first, dict)
            if not (keys and is_alike and is_plain and path.count("[") < _MAX_COLUMNS):
                raise Unlike
            parts = [self.of([x[key] for x in items], f"{path}[{key!r}]") for key in keys]
            return "group", type_name(first), keys, parts
        self.columns += 1
        if self.columns > _MAX_COLUMNS:
            raise Unlike
        if set(map(type, items)) == {int, float}:
            return ("mixed",)
        if type(first) in (bool, int, float) or (is_number(first) and _is_real(first.dtype)):
            return "number", type_name(first), np.dtype(type(first)).name
        if type(first) is not np.ndarray or not _is_real(first.dtype):
            raise Unlike
        return self._array(items, path)


def form_of(items: list[Any], place: Place, policy: ExtentPolicy) -> Form | None:
    """The form in which to stack a list, or None if its items are better off as separate values."""
    if len(items) <= _FEW_RAGGED or not policy.may_stack(place.path):
        return None
    forms = _Forms(policy)
    try:
        form = forms.of(items, f"{place.path}[:]")
        if len(items) <= (_MANY_MATRICES if forms.has_large_matrices else forms.shortest):
            return None
        stack(form, items)
    except Unlike:
        return None
    policy.stacked.add(place.path)
    policy.extents.update(forms.extents)
    return form


def _aval(form: Form, model: Any, bounds: Callable[[int], Array]) -> AbstractValue:
    if form[0] == "mixed":
        return for_variants([Variant(F64, weak=True), Variant(INDEX, weak=True)])
    kind, name, *rest = form
    if kind == "group":
        keys, forms = rest
        parts = (_aval(each, model[key], bounds) for key, each in zip(keys, forms, strict=True))
        return AbstractContainer(type(model), tuple(keys), tuple(parts))
    if kind == "number":
        weak = type(model) in PYTHON_ELEMENTS
        return AbstractScalar(PYTHON_ELEMENTS[type(model)] if weak else element_for(rest[0]), weak)
    element = element_for(dtype_named(name))
    if kind == "ragged":
        return AbstractRagged(element, (None, *rest[0]), bounds(rest[1]).read())
    return AbstractArray(element, rest[0])


def _leaves(form: Form) -> Iterator[Form]:
    if form[0] == "group":
        for part in form[3]:
            yield from _leaves(part)
    else:
        yield form


def holds_arrays(form: Form) -> bool:
    return any(leaf[0] in ("array", "ragged") for leaf in _leaves(form))


def _is_mutable(value: Any) -> bool:
    is_tuple = isinstance(value, tuple)
    return any(map(_is_mutable, value)) if is_tuple else isinstance(value, list | dict)


def as_tensor_list(form: Form, model: Any, arrays: Sequence[Array]) -> TensorList:
    """A stacked list, from its first item and the traced arrays of what `stack` returns."""
    b, kinds = current().b, [leaf[0] for leaf in _leaves(form)]
    columns = len(kinds) + 2 * kinds.count("mixed")
    item = _aval(form, model, lambda number: arrays[columns + number])
    buffers = [
        elementwise.convert(b, array.read(), INDEX) if leaf.element == INDEX else array.read()
        for array, leaf in zip(arrays, leaf_avals(item), strict=False)
    ]
    counted = arrays[-1] if "ragged" in kinds else arrays[0]
    return TensorList(item, buffers, counted.extents[0], StackedToken(counted.extents[0]))


def refuse_change() -> NoReturn:
    raise CompileError("this changes a list from outside the function", "change a copy of it")


def check_uses(stacked: Sequence[StackedList], returned: Sequence[Any], changes: bool) -> None:
    """Refuse what would show that the items were copied. `changes` is about lists and dicts."""
    arrays = [x for x in reachable(returned) if isinstance(x, Array)] if stacked else []
    for each in stacked:
        if (written_at := each.token.state.stale) is not False:
            message = "this writes to an array in a list"
            raise CompileError(message, "write to a copy", (written_at,) if written_at else ())
        if any(each.token in part.storage.may_alias for x in arrays for part in parts_of(x)):
            raise CompileError("this returns an array that is in a list", "return a copy of it")
        if changes and _is_mutable(each.real[0]):
            raise CompileError("this changes what may be an item of a list", "change a copy")
