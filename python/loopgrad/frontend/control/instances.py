"""The user's objects inside a trace.

Each attribute is a variable of its own, so a loop or a branch carries only the attributes that it
assigns, and the object keeps its identity. `interpreter/attributes.py` has the rules of lookup.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NoReturn, Self, TypeGuard

from loopgrad.errors import CompileError
from loopgrad.frontend.syntax.frames import Binding, Cell
from loopgrad.frontend.tracer.merged_values import UNBOUND
from loopgrad.frontend.tracer.objects import Object, reachable
from loopgrad.frontend.tracer.trace import Slot, current, stale_container
from loopgrad.support import trees
from loopgrad.support.attributes import Model


class Attributes(Object):
    """An object whose attributes are cells."""

    def __init__(self, real_class: type, trail: Hashable, *, outermost: bool = False) -> None:
        self.real_class, self._shown = real_class, f"an object of type {real_class.__name__}"
        trace = current()
        self.slot = trace.container(self, (trail,), outermost=outermost)
        site = trail if outermost else (trace.path, *trace.spans[-1:])
        self.slot.remedy = frozenset([(Object, site)])
        self.cells: dict[str, Cell] = {}

    def _first_value(self, name: str) -> Any:
        return UNBOUND

    def _value_in(self, name: str, binding: Binding) -> Any:
        return binding.value

    def cell(self, name: str) -> Cell:
        if name not in self.cells:
            title = f"{self.real_class.__name__}.{name}"
            self.cells[name] = Cell(title, self._first_value(name), owner=self.slot)
        return self.cells[name]

    def read(self, name: str) -> Any:
        """An attribute that the object itself holds. It is unbound if there is none."""
        current().look_at(self)
        return self._held(name)

    def _held(self, name: str) -> Any:
        cell = self.cell(name)
        cell.get()
        return self._value_in(name, cell.state)

    def write(self, name: str, value: Any) -> None:
        trace, cell = current(), self.cell(name)
        if cell.state.value is not value or self.slot.refusal:
            trace.note_change(self)
            cell.set(value)
        else:
            trace.look_at(self)  # That nothing changes holds only if no alias has been changed.

    def _names(self) -> Iterable[str]:
        return self.cells

    def parts(self) -> list[Any]:
        return [cell.state.value for cell in self.cells.values()]

    def slots(self) -> list[Any]:
        return [*self.cells.values()]

    def contents(self, states: Mapping[Slot, Any] = {}) -> dict[str, Any]:
        """The attributes that are set on some path. `states` has earlier states of their cells."""
        found = {}
        for name in list(self._names()):
            cell = self.cell(name)
            cell.get()
            if (value := self._value_in(name, states.get(cell, cell.state))) is not UNBOUND:
                found[name] = value
        return found

    def snapshot(self, states: Mapping[Slot, Any] = {}) -> Any:
        contents = self.contents(states)
        if not self.is_acyclic:
            return self
        return kind_for(self.real_class).from_fields(contents, contents.values())

    @property
    def is_acyclic(self) -> bool:
        return not any(each is self for each in reachable(self.parts()))

    # Python's own code, such as `sorted` or `tuple`, reaches the user's special methods here.

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        hint = "use its attributes and methods, and give NumPy arrays and numbers"
        if self.real_class.__module__ == "collections":
            hint = "pass its items in a list or a dict"
        raise CompileError(f"{self._shown} cannot be used this way in compiled code", hint)

    __array__ = __index__ = __float__ = _refuse

    def special(self, name: str, *args: Any) -> Any:
        """Trace a special method that the object must have."""
        found = current().special_method(self, name, *args)
        return self._refuse() if found is NotImplemented else found

    def __getitem__(self, key: Any) -> Any:
        return self._held(key) if isinstance(key, trees.Field) else self.special("getitem", key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.special("setitem", key, value)

    def __delitem__(self, key: Any) -> None:
        self.special("delitem", key)

    def __len__(self) -> int:
        if not hasattr(self.real_class, "__len__"):  # `list` asks every iterable for a length.
            raise TypeError(f"object of type {self.real_class.__name__!r} has no len()")
        return int(self.special("len"))

    def __iter__(self) -> Iterator[Any]:
        items: list[Any] = current().call(list, (self,), {})
        return iter(items)

    @property
    def keys(self) -> Callable[[], list[Any]]:
        """`dict` and `**` take an object that has this as a mapping, and any other as pairs."""
        if not hasattr(self.real_class, "keys"):
            raise AttributeError("keys")
        call = current().call
        return lambda: list(call(call(getattr, (self, "keys"), {}), (), {}))

    def __bool__(self) -> bool:
        return bool(current().call(bool, (self,), {}))

    def __hash__(self) -> int:
        if self.real_class.__hash__ is not object.__hash__:
            self._refuse()
        has_aliases = any(isinstance(each.target, Object) for each in self.slot.may_alias)
        if has_aliases or self.slot.refusal:  # Or it is a copy of an item of a tensor list.
            raise stale_container(self.slot)
        return id(self)

    def __str__(self) -> str:
        return str(self.special("repr" if self.real_class.__str__ is object.__str__ else "str"))

    def __format__(self, spec: str) -> str:
        found = current().special_method(self, "format", spec)
        return format(str(self), spec) if found is NotImplemented else str(found)

    def __repr__(self) -> str:
        return f"<{self.real_class.__name__} object>"


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda owner, *args: current().special_method(owner, name, *args)


_ARITHMETIC = "add sub mul truediv floordiv mod divmod pow matmul and or xor lshift rshift".split()
for _name in [*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), *"eq ne lt le gt ge".split()]:
    setattr(Attributes, f"__{_name}__", _forwarded(_name))


class Instance(Attributes, trees.Record):
    """An object that the traced code has made. `kind_for` gives a subclass for each class."""

    stand_in: Any
    """A real instance without attributes, for tests of the type."""
    order: dict[str, int]
    """The class's attributes, numbered as they first appear. So all paths agree on their order."""

    def __init__(self) -> None:
        super().__init__(self.real_class, ("object", current().number_here()))

    def _names(self) -> list[str]:
        return sorted(self.cells, key=self.order.__getitem__)

    def cell(self, name: str) -> Cell:
        self.order.setdefault(name, len(self.order))
        return super().cell(name)

    @property
    def is_tree(self) -> bool:
        return self.is_acyclic

    def fields(self) -> list[trees.Field]:
        return [*map(trees.Field, self.contents())]

    @classmethod
    def from_fields(cls, names: Iterable[str], children: Iterable[Any]) -> Self:
        pairs = list(zip(names, children, strict=True))
        made = cls()
        for name, child in pairs:
            made.cell(str(name)).state.value = current().register(child, (made.slot.key, name))
        return made


def is_model(value: Any) -> TypeGuard[Instance]:
    return isinstance(value, Instance) and issubclass(value.real_class, Model)


def kind_for(real_class: Any) -> type[Instance]:
    """The class of the traced instances of one of the user's classes."""
    kinds: dict[type, type[Instance]] = current().object_kinds
    if real_class not in kinds:
        shown = real_class.ORIGINAL if issubclass(real_class, Model) else real_class
        members = {
            "real_class": real_class,
            "order": {},
            "stand_in": shown.__new__(shown),
        }
        kinds[real_class] = type(shown.__name__, (Instance,), members)
    return kinds[real_class]
