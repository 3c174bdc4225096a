"""The user's objects that a trace did not make: arguments, globals, and their attributes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from loopgrad.errors import CompileError
from loopgrad.frontend.control.instances import Attributes
from loopgrad.frontend.syntax.frames import Binding
from loopgrad.frontend.tracer.merged_values import UNBOUND
from loopgrad.frontend.tracer.outlining import enclosing_orders
from loopgrad.frontend.tracer.trace import Slot, current, prefer_static
from loopgrad.support.attributes import is_plain_class, own_names

if TYPE_CHECKING:
    from loopgrad.frontend.boundary.guards import Guards

_UNREAD = object()
_LOOKUPS_TRACED = frozenset([object()])  # A member of `Trace.static`, which outlives a restart.


class Foreign(Attributes):
    """A proxy for a real object. An attribute is captured when the trace first needs its value.

    The real object is not touched. What the trace assigns is copied to it after each call.
    """

    _is_plain = True

    def __init__(self, real: Any, path: str, guards: Guards) -> None:
        super().__init__(type(real), path, outermost=True)
        self._real, self._guards = real, guards
        self._tails: dict[str, list[Any]] = {}
        self._firsts: dict[str, Binding] = {}

    def _first_value(self, name: str) -> Any:
        return _UNREAD

    def cell(self, name: str) -> Any:
        found = super().cell(name)
        self._firsts.setdefault(name, found.state)
        return found

    def _value_in(self, name: str, binding: Binding) -> Any:
        if binding.value is _UNREAD:
            if name in own_names(self._real):
                binding.value = self._guards.attribute(self._real, name)
            else:
                binding.value = UNBOUND
                self._guards.assume_not_held(self._real, name)
        return binding.value

    def _names(self) -> list[str]:
        self._guards.assume_attributes(self._real)
        return [*dict.fromkeys([*own_names(self._real), *self.cells])]

    def holds(self, name: str) -> bool:
        """Whether it has the attribute, which the trace has not assigned. This captures nothing."""
        self.cell(name).get()
        return self._guards.has(self._real, name)

    def tail(self, name: str) -> list[Any] | None:
        """What to append to in place of a list that the trace has neither read nor replaced."""
        if self.cell(name).state.value is not _UNREAD or name not in own_names(self._real):
            return None
        if (found := self._guards.tail(self._real, name)) is not None:
            self._tails[name] = found
        return found

    def parts(self) -> list[Any]:
        return [*super().parts(), *self._tails.values()]

    def is_assigned(self, name: str) -> bool:
        return name in self.cells and self.cells[name].last_write > 0

    def may_compute(self) -> bool:
        """Whether the real object's `__getattr__` or descriptors can give an attribute.

        They see only real attributes, so they are traced instead if the program assigns to any.
        """
        if not is_plain_class(self.real_class):
            return True
        if self._guards.assigns_attributes or _LOOKUPS_TRACED <= current().static:
            return False
        self._guards.computes_attributes = True
        return True

    def write(self, name: str, value: Any) -> None:
        if not (is_plain_class(self.real_class) or is_plain_class(self._real)):
            raise CompileError(
                f"compiled code cannot assign to an attribute of {self._shown}",
                "keep the state in an object of a plain class, a dataclass or a dict",
            )
        if self._guards.computes_attributes:
            prefer_static(_LOOKUPS_TRACED)
        if len(current().regions) > len(enclosing_orders()):  # The old value may pass through.
            self._value_in(name, self.cell(name).state)
        self._guards.needs_distinct_containers = self._guards.assigns_attributes = True
        super().write(name, value)

    def assigned(self) -> dict[str, Any]:
        """The attributes that now differ from the real object's."""
        return {
            name: cell.state.value
            for name, cell in self.cells.items()
            if cell.state.value is not self._firsts[name].value
        }

    def snapshot(self, states: Mapping[Slot, Any] = {}) -> Any:
        return super().snapshot(states) if is_plain_class(self.real_class) else self

    def __hash__(self) -> int:
        """That of the real object, which may be a key of a dict from outside."""
        super().__hash__()
        return hash(self._guards.pin(self))

    def __eq__(self, other: object) -> Any:
        return other is self._real or super().__eq__(other)
