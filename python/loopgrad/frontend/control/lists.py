"""Lists that are kept in tensors, because a length or an index is a run-time value."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from mlir import ir

from loopgrad.dtypes import I64, INDEX, DType
from loopgrad.errors import CompileError
from loopgrad.frontend.control import prelude
from loopgrad.frontend.control.branches import branch
from loopgrad.frontend.tracer import (
    abstract_values,
    flattening,
    merged_values,
    tensor_lists,
    unions,
)
from loopgrad.frontend.tracer.abstract_values import (
    AbstractRagged,
    AbstractScalar,
    AbstractTensorList,
    AbstractValue,
)
from loopgrad.frontend.tracer.complex_values import not_real
from loopgrad.frontend.tracer.conversions import to_index
from loopgrad.frontend.tracer.flattening import Flattened
from loopgrad.frontend.tracer.merged_values import ANY, TensorList
from loopgrad.frontend.tracer.objects import Object, Reference, reachable
from loopgrad.frontend.tracer.storage import AliasToken, StackedToken
from loopgrad.frontend.tracer.trace import MAX_UNROLL, Origins, current, natively, prefer_static
from loopgrad.frontend.tracer.values import (
    Array,
    Scalar,
    Traced,
    element_for,
    from_index,
    is_scalar,
    new_array,
)
from loopgrad.ir import control, marks, tensor
from loopgrad.ir.index import Index
from loopgrad.ir.types import shape_of
from loopgrad.ops import indexing, layout, reduce
from loopgrad.support import trees

MAX_LENGTH = 100_000
"""How many items a list can be given when compiling."""
MAX_CASES = 64
"""The longest list of non-numbers that a run-time index can select from."""
_MIN_CAPACITY = 8
_MAX_ELEMENTS = 2**48  # More than any memory holds.
# A list this short may be a shape, so an argument that indexes it becomes a constant.
_SHAPE_LENGTH = 16
_MUTATORS = {
    *("append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse"),
    *("update", "setdefault", "popitem", "move_to_end"),
}


def check_length(length: int) -> None:
    if length > MAX_LENGTH:
        raise CompileError(
            f"this list would have more than {MAX_LENGTH:,} items",
            "use an array, such as `np.zeros(n)` or `np.arange(n)`",
        )


def _with_spare_capacity(tensors: TensorList, element: AbstractValue) -> TensorList:
    """The same items, with capacity for one more."""
    b = current().b
    capacity = tensor.extents(b, tensors.buffers[0])[0]
    if b.index.decide("lt", tensors.count, capacity):
        return tensor_lists.resized(tensors, element, capacity)
    if isinstance(tensors.count, int):
        return tensor_lists.resized(tensors, element, tensors.count + 1)
    tensors = tensor_lists.resized(tensors, element, b.index.value(capacity))

    def doubled() -> list[ir.Value]:
        larger = b.index.value(b.index.max(b.index.mul(capacity, 2), _MIN_CAPACITY))
        return tensor_lists.resized(tensors, element, larger).buffers

    full = b.index.compare("eq", tensors.count, capacity)
    buffers = control.branch(b, full, doubled, lambda: tensors.buffers)
    if b.known(full) is None:
        buffers[0].owner.attributes[marks.GROWS] = ir.UnitAttr.get()
    return replace(tensors, buffers=buffers)


def _position(index: Any, length: Index) -> Index:
    b, place = current().b, to_index(index)
    if isinstance(place, int) and isinstance(length, int) and not -length <= place < length:
        current().fail(IndexError, "list index out of range")
    return indexing.position(b, place, length, 0)


@dataclass(frozen=True)
class Column:
    """A tensor that holds one leaf of every item of a list."""

    value: ir.Value
    element: DType


class GrownList:
    """Stands in for a list whose content is a `TensorList`, while that list is being used."""

    _shown = "a list of varying length"

    def __init__(self, target: list[Any]) -> None:
        self.target = target

    @property
    def _tensors(self) -> TensorList:
        tensors: TensorList = self.target[0]
        return tensors

    @property
    def length(self) -> Index:
        return self._tensors.count

    @property
    def holds_arrays(self) -> bool:
        return isinstance(self._tensors.item, abstract_values.AbstractArray)

    @property
    def holds_complex(self) -> bool:
        return any(x.element.is_complex for x in abstract_values.number_avals(self._tensors.item))

    @property
    def real_flag(self) -> ir.Value | None:
        """Whether all its complex items have their `real_flag` set. None if some have no flag."""
        numbers = abstract_values.number_avals(self._tensors.item)
        if not any(x.may_be_real for x in numbers):
            return None
        b, buffers, flags = current().b, iter(self._read(tensor.Range(0, self.length))), []
        for aval in numbers:
            *_, last = (next(buffers) for _ in tensor_lists.leaf_avals(aval))
            if aval.may_be_real:
                flags.append(reduce.reduce(b, "and", last, [0]))
            elif aval.element.is_complex:
                return None
        return functools.reduce(b.both, flags)

    # Reading.

    def _read(self, part: tensor.Range) -> list[ir.Value]:
        tensors, b = self._tensors, current().b
        tensors.token.read()

        @functools.cache
        def within(bounds: ir.Value) -> tensor.Range:
            if part.size is not None:
                self._refuse("slicing or joining arrays of different lengths")
            found = [b.convert(tensor.extract(b, bounds, [part.start, k]), INDEX) for k in (0, 1)]
            current().symbolic_extents.add(found[1])
            return tensor.Range(*(b.index.assume(n, 0, _MAX_ELEMENTS) for n in found))

        def read(buffer: ir.Value, leaf: AbstractValue) -> ir.Value:
            own = within(leaf.bounds) if isinstance(leaf, AbstractRagged) else part
            return layout.read(b, buffer, (own, *tensor.whole(shape_of(buffer)[1:])))

        return [*map(read, tensors.buffers, tensor_lists.leaf_avals(tensors.item))]

    def at(self, place: Index) -> Any:
        """The item at a position that is known to be in bounds."""
        made, tensors = Flattened(), self._tensors
        if isinstance(place, int) and isinstance(tensors.token, StackedToken):
            tensors.token.note_read_at(place)
        values = iter(self._read(tensor.Range(place)))
        item = made.unflatten(tensors.item, ANY, values, itertools.repeat(None))
        for array in made.arrays:
            tensor_lists.note_aliases(array.storage, tensors.token)
        for container in made.containers:
            tensor_lists.seal(container, tensors.token)
        return item

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, slice):
            return self.at(_position(key, self.length))
        start, stop = (None if n is None else to_index(n) for n in (key.start, key.stop))
        step = 1 if key.step is None else to_index(key.step)
        part = indexing.slice_range(current().b, start, stop, step, self.length)
        return [replace(self._tensors, buffers=self._read(part), count=part.size)]

    def end_to_end(self) -> Array | None:
        """The concatenation of a stacked list of arrays that differ in length, or else None."""
        tensors = self._tensors
        if not (isinstance(tensors.item, AbstractRagged) and tensors.is_full):
            return None
        tensors.token.read()
        return new_array(tensors.buffers[0], tensors.item.element)

    def columns(self, *, keep_unions: bool = False) -> Any:
        """A tree that is nested like one item. Each leaf is a `Column`.

        With `keep_unions`, a complex leaf, or a number whose type varies, has a list of them: one
        for each component.
        """
        tensors = replace(self._tensors, buffers=self._read(tensor.Range(0, self.length)))
        element = abstract_values.without_unions(tensors.item)
        item = tensors.item if keep_unions else element
        buffers = tensors.buffers if keep_unions else tensor_lists.converted(tensors, element)
        found = map(Column, buffers, (leaf.element for leaf in tensor_lists.leaf_avals(item)))

        def build(aval: AbstractValue) -> Any:
            if isinstance(aval, abstract_values.AbstractContainer):
                return trees.build(aval.kind, aval.keys, map(build, aval.parts))
            is_complex = abstract_values.number_avals(aval)[0].element.is_complex
            if is_complex and not keep_unions:
                raise not_real()
            if is_complex or isinstance(aval, abstract_values.AbstractUnion):
                return [next(found) for _ in tensor_lists.leaf_avals(aval)]
            return next(found)

        return build(item)

    def parts(self) -> tuple[GrownList, GrownList]:
        """Lists of the real parts and of the imaginary parts of the items."""

        def retyped(aval: Any, choose: Callable[[DType], DType]) -> AbstractValue:
            if isinstance(aval, abstract_values.AbstractContainer):
                return replace(aval, parts=tuple(retyped(x, choose) for x in aval.parts))
            made: AbstractValue = replace(aval, element=choose(aval.element))
            return made

        tensors = self._tensors
        item = abstract_values.without_unions(tensors.item)
        item = retyped(item, lambda element: element_for(np.result_type(element.numpy, 1j)))
        buffers, part = tensor_lists.converted(tensors, item), retyped(item, lambda x: x.part)
        real, imag = (
            GrownList([replace(tensors, item=part, buffers=buffers[k::2])]) for k in (0, 1)
        )
        return real, imag

    def copy(self) -> list[Any]:
        made: list[Any] = current().register([self._tensors])
        return made

    def __len__(self) -> int:
        if not isinstance(self.length, int) or self.length > MAX_UNROLL:
            self._refuse("taking it apart")
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return map(self.at, range(len(self)))

    def __add__(self, items: Any) -> Any:
        return _joined(self, items) if isinstance(items, list | GrownList) else NotImplemented

    def __radd__(self, items: Any) -> Any:
        return _joined(items, self) if isinstance(items, list) else NotImplemented

    def __mul__(self, count: Any) -> Any:
        return list(self) * count

    __rmul__ = __mul__

    def __eq__(self, other: object) -> Any:
        if isinstance(other, Traced):
            return NotImplemented
        return isinstance(other, list | GrownList) and compare("eq", self, other)

    # Changing.

    def _set_tensors(self, tensors: TensorList) -> None:
        current().mutate(self.target)
        self.target[0] = tensors

    def _element_with(self, item: Any) -> AbstractValue:
        """The abstract value that holds the present items and this one."""
        aval = abstract_values.join(
            abstract_values.abstract(self.target),
            abstract_values.abstract(
                [abstract_values.as_item(self._tensors.item, item)], keep_plain=False
            ),
        )
        if not isinstance(aval, AbstractTensorList):
            self._tensors.token.refuse(
                "this list is kept in an array, so each of its items must be "
                + abstract_values.show(self._tensors.item),
                "store only numbers, or arrays of one shape, or tuples of those",
            )
        return aval.item

    def __setitem__(self, key: Any, item: Any) -> None:
        if isinstance(key, slice):
            self.to_list("assigning to a slice")[key] = list(item)
            return
        tensors, place = self._tensors, _position(key, self.length)
        capacity = tensor.extents(current().b, tensors.buffers[0])[0]
        tensors = tensor_lists.resized(tensors, self._element_with(item), capacity)
        self._set_tensors(flattening.placed(tensors, place, item))

    def __delitem__(self, key: Any) -> None:
        if isinstance(key, slice):
            natively(operator.delitem, self.to_list("`del` of a slice"), key)
        else:
            self.pop(key)

    def append(self, item: Any) -> None:
        self._set_tensors(
            flattening.pushed(_with_spare_capacity(self._tensors, self._element_with(item)), item)
        )

    def pop(self, index: Any = -1) -> Any:
        ix, place = current().b.index, _position(index, self.length)
        item, tensors, count = self.at(place), self._tensors, ix.sub(self.length, 1)
        if isinstance(index, Traced) or index != -1:
            tensors = self._moved(ix.add(place, 1), place, ix.sub(count, place))
        self._set_tensors(replace(tensors, count=count))
        return item

    def insert(self, index: Any, item: Any) -> None:
        b = current().b
        before = indexing.slice_range(b, None, to_index(index), 1, self.length).size
        assert before is not None
        after = b.index.sub(self.length, before)
        self.append(item)
        self._set_tensors(self._moved(before, b.index.add(before, 1), after))
        self[from_index(before)] = item

    def _moved(self, source: Index, target: Index, count: Index) -> TensorList:
        """The tensor list after copying `count` items from `source` to `target`."""
        b, parts = current().b, self._read(tensor.Range(source, count))
        buffers = [
            layout.write(
                b, buffer, (tensor.Range(target, count), *tensor.whole(shape_of(part)[1:])), part
            )
            for buffer, part in zip(self._tensors.buffers, parts, strict=True)
        ]
        return replace(self._tensors, buffers=buffers)

    def clear(self) -> None:
        self._set_tensors(replace(self._tensors, count=0))

    def reverse(self) -> None:
        self._set_tensors(self[::-1][0])

    def to_list(self, purpose: str) -> list[Any]:
        """Convert it back to an ordinary list, for a change that a tensor list does not support."""
        if not isinstance(self.length, int):
            self._refuse(purpose)
        items = list(self)
        current().mutate(self.target)
        self.target[:] = items
        return self.target

    def _refuse(self, purpose: str) -> NoReturn:
        self._tensors.token.refuse(
            f"{purpose} is not supported on a list that a run-time loop or branch builds",
            "use indexing, slices, `append`, `insert`, `pop` and loops, or `np.array` of it",
        )


def _joined(first: Any, second: Any) -> list[Any]:
    made: list[Any] = current().register(first.copy())
    extend(made, second)
    return made


def extend(target: list[Any], items: Any) -> None:
    if isinstance(items, list | tuple):
        for item in list(items):
            call_method(target, "append", [item], {})
    else:
        is_lazy = getattr(items, "is_iterator", False)
        current().call(prelude.extend_lazily if is_lazy else prelude.extend, (target, items), {})


def compare(name: str, left: Any, right: Any) -> Any:
    """Compare two lists or two tuples, by the name of an operator."""
    return current().call(prelude.compare, (getattr(operator, name), left, right), {})


def _is_searched(items: list[Any], name: str, args: Sequence[Any]) -> bool:
    """Whether the data decides which item a method of an ordinary list takes."""
    if len(args) != 1 or not items:
        return False
    if name == "pop":
        return isinstance(args[0], Scalar) and not args[0].origins
    if name not in ("index", "remove"):
        return False
    if isinstance(args[0], Object) and args[0].real_class.__eq__ is object.__eq__:
        return any(isinstance(each, Reference) for each in items)
    parts = reachable([items, *args])
    return any(isinstance(x, Traced | Reference) and not x.origins for x in parts)


def call_method(owner: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a method of a list or a dict, which may have become a tensor list since the lookup."""
    current().look_at(owner)
    if name == "extend":
        return extend(owner, *args, **kwargs)
    if merged_values.tensor_list_of(owner):
        grown = GrownList(owner)
        if hasattr(grown, name):
            return getattr(grown, name)(*args, **kwargs)
        owner = grown.to_list(f"`{name}`") if name in _MUTATORS else list(grown)
    elif isinstance(owner, list) and _is_searched(owner, name, args):
        return current().call(getattr(prelude, name), (owner, *args), kwargs)
    elif name in _MUTATORS:
        current().mutate(owner)
    return natively(getattr(owner, name), *args, **kwargs)


# Run-time indices into ordinary lists and tuples.


def number_aval(items: Sequence[Any]) -> AbstractScalar | None:
    """The join of the items' abstract values, if all of them are numbers."""
    if not (items and all(map(is_scalar, items))):
        return None
    aval = abstract_values.join_all(map(abstract_values.abstract, items))
    return aval if isinstance(aval, AbstractScalar) else None


def _column_at(numbers: Sequence[Any], element: DType, place: Index) -> ir.Value:
    b, column = current().b, tensor_lists.column(numbers, I64 if element == INDEX else element)
    return b.convert(tensor.extract(b, column, [place]), element)


def item_at(items: Sequence[Any], place: Index, origins: Origins) -> Any:
    """The item at a position that is known to be in bounds."""
    if isinstance(items, list):
        current().look_at(items)
        if merged_values.tensor_list_of(items):
            return GrownList(items).at(place)
    if isinstance(place, int):
        return items[place]
    if aval := number_aval(items):
        parts = zip(*(unions.components(aval, item) for item in items), strict=True)
        found = [
            _column_at(part, leaf.element, place)
            for part, leaf in zip(parts, unions.component_avals(aval), strict=True)
        ]
        is_constant = not any(isinstance(item, Scalar) for item in items)
        return unions.unflatten(aval, found, origins if is_constant else None)
    return _for_each_item(items, place, origins, lambda item: item)


def _for_each_item(
    items: Sequence[Any], place: Index, origins: Origins, function: Callable[[Any], Any]
) -> Any:
    b = current().b
    _check_cases(items, origins)

    def among(low: int, high: int) -> Any:
        if high - low == 1:
            return function(items[low])
        middle = (low + high) // 2
        arms = [lambda: among(low, middle), lambda: among(middle, high)]
        return branch(b.index.compare("lt", place, middle), None, arms)

    return among(0, len(items))


def _check_cases(items: Sequence[Any], origins: Origins) -> None:
    prefer_static(origins)
    if len(items) > MAX_CASES:
        raise CompileError(
            f"a list of more than {MAX_CASES} items that are not numbers is indexed by a run-time "
            "value",
            "make it an array",
        )


def get_item(items: Sequence[Any], index: Scalar | Array) -> Any:
    if not items:
        current().fail(IndexError, "list index out of range")
    return item_at(items, _position(index, len(items)), index.origins)


def with_item(items: Sequence[Any], index: Scalar, function: Callable[[Any], Any]) -> Any:
    """Trace `function` of each item that an index may choose, so that it can change that item."""
    return _for_each_item(items, _position(index, len(items)), index.origins, function)


def set_item(items: list[Any], index: Scalar | Array, value: Any) -> None:
    trace, aval = current(), number_aval(items)
    if len(items) <= _SHAPE_LENGTH and all(isinstance(each, str) for each in index.origins or ()):
        prefer_static(index.origins)
    if aval and is_scalar(value):
        tensors = flattening.as_tensor_list(
            AbstractTensorList(aval, len(items), AliasToken(index.origins), len(items)), items
        )
        trace.mutate(items)
        items[:] = [tensors]
        GrownList(items)[index] = value
        return
    _check_cases(items, index.origins)
    place = _position(index, len(items))
    chosen = [_either(trace.b.index.compare("eq", place, k), value, x) for k, x in enumerate(items)]
    trace.mutate(items)
    items[:] = chosen


def _either(condition: ir.Value, one: Any, other: Any) -> Any:
    return branch(condition, None, [lambda: one, lambda: other])
