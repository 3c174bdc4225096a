"""Programs that keep their state in objects, and use generators, `try`, `with` and `match`."""

import contextlib
import copy
from dataclasses import dataclass

import numpy as np

from fuzzing import generator
from fuzzing.expressions import Variable


@dataclass
class Box:
    values: np.ndarray
    weight: float = 0.3

    def mix(self, other):
        self.values *= 0.5
        self.values += np.sin(other.values)
        other.weight = 0.5 * other.weight + 0.1
        return self

    def renewed(self):
        return Box(np.cos(self.values), self.weight)

    def checked(self, count):
        self.weight -= 0.01
        if count % 3 == 1:
            raise ValueError("a count of the wrong kind")
        return self.weight

    @property
    def level(self):
        return self.weight * 2

    @level.setter
    def level(self, value):
        self.weight = value / 4

    def __enter__(self):
        self.weight += 0.25

    def __exit__(self, kind, *_):
        self.values = -self.values
        return kind is ZeroDivisionError


class Damped(Box):
    def mix(self, other):
        self.weight *= 0.9
        return super().mix(other)


def counting(box, count):
    for k in range(count):
        box.weight *= 0.95
        if k != 2:
            yield k
    yield count


@contextlib.contextmanager
def halved(box):
    box.values /= 2
    try:
        yield
    finally:
        box.weight += 0.125


copy_of = copy.deepcopy
_NAMES = "a", "b", "c"


class _Program(generator.Program):
    def __init__(self, *args):
        super().__init__(*args)
        _, kind, shape, _ = self.parameters[1]
        second, third = self.pick("-y", "y"), self.pick("Box", "Damped")
        self._line(f"a, b, c = Box(y * 1), Box({second}), {third}(y * y)")
        self._line("boxes = [a, b, c]")
        self.variables += [Variable(f"{name}.values", kind, shape) for name in _NAMES]
        self._keeps_objects = self.chance(6)
        """Otherwise new objects replace the first ones. A loop or branch cannot always do both."""

    def _box(self):
        return self.pick(*_NAMES, *[f"boxes[{self.counter()} % 3]"] * self._keeps_objects)

    def _held_box(self):
        """One that a generator or a `with` changes, and so must not be replaced meanwhile."""
        return self._box() if self._keeps_objects else "c"

    def _rebind_object(self):
        one, other = self.pick(*_NAMES), self._box()
        if self._keeps_objects and not (self._depth == 0 and self.chance(3)):
            forms = f"{one} = {other}", "a, b = b, a", f"{one} = {one}.mix({other})"
            self._line(self.pick(*forms, f"{one} = {other} if {self.condition(0)} else {one}"))
        else:
            self._line(self.pick(f"a = {other}.renewed()", "b = copy_of(a)"))

    def _use_object(self):
        one, other = self._box(), self._box()
        self._line(
            self.pick(
                f"{one}.mix({other})",
                f"for box in [x for x in (a, b, c) if x.weight > 0.287]: box.mix({other})"
                if self._keeps_objects
                else "t += max((a, b, c), key=lambda box: box.level + box.values.sum()).weight",
                f"{one}.level += np.sin(t)",
                f"t = 0.5 * t + {one}.weight * ({one} is {other})",
                f"{one}.weight = float({self.of(self.kinds[0], (), 1)}) / 4",
            )
        )

    def _risk(self):
        count = self.counter()
        forms = f"{self._box()}.checked({count})", f"1 / ({count} % 3)", f"(0.1, 0.2)[{count} % 4]"
        self._line(f"t = 0.5 * t + {self.pick(*forms)}")

    def _risky_block(self):
        for statement in self.pick(*[(self._risk, self.block), (self.block, self._risk)]):
            statement()

    def _try(self):
        with self._inside("try:"):
            self._risky_block()
        caught = "Exception", "(ValueError, IndexError, ZeroDivisionError)"
        first = self.pick([], ["except ValueError:"], ["except ArithmeticError:"])
        last = self.pick([], ["else:"], ["finally:"])
        for header in [*first, f"except {self.pick(*caught)}:", *last]:
            with self._inside(header):
                self._use_object() if header == "finally:" else self.block(1)

    def _with(self):
        with self._inside(f"with {self.pick('{}', 'halved({})').format(self._held_box())}:"):
            self._risky_block() if self.chance(4) else self.block()

    def _generator_loop(self):
        name, items = self._name("i"), f"counting({self._held_box()}, {self.pick('n', 4)})"
        target, items = self.pick((name, items), (f"{name}, _", f"zip(range(3), {items})"))
        with self._inside(f"for {target} in {items}:", loop=True):
            self.counters.append(name)
            self.block()

    def _match(self):
        with self._inside(f"match {self.counter()} % 4, {self._box()}:"):
            for pattern in "0 | 2, _", "_, Damped()", "1, Box(weight=w) if w > 0.217":
                with self._inside(f"case {pattern}:"):
                    self.block(1)

    def statement(self):
        if self.chance(4):
            return super().statement()
        self._left -= 1
        forms = [self._use_object, self._rebind_object] * 2
        if self.can_nest:
            forms += [self._try, self._try, self._with, self._generator_loop, self._match]
        return self.pick(*forms)()

    def finish(self):
        boxes = [*_NAMES, *(f"boxes[{k}]" for k in range(3) if self._keeps_objects)]
        terms = (f"{box}.weight * score({box}.values, {self.kinds[0]})" for box in boxes)
        self._line(f"t += float({' + '.join(terms)})")
        super().finish()


def cases(targets=("cpu",)):
    imports = "from fuzzing.objects import Box, Damped, copy_of, counting, halved\n"
    return generator.cases(targets, "objects", _Program).map(lambda source: imports + source)
