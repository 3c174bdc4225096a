"""A Hypothesis strategy for whole programs, each with the way in which to check it."""

import contextlib

import hypothesis
from hypothesis import strategies

from fuzzing.expressions import WRAPPING, Expressions, Variable, is_float

# The larger ones take an array off the stack, or give it threads.
_EXTENTS = 3, 2, 5, 4, 1, 0, 7, 8, 9, 13, 17, 33, 70, 131
_MAX_DEPTH = 3

# Shrinking a program would compile it hundreds of times.
SETTINGS = hypothesis.settings(
    phases=[hypothesis.Phase.generate],
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)


class Program(Expressions):
    def __init__(self, draw, kinds, extents, statements):
        super().__init__(draw, kinds, extents)
        self.lines, self._left = [], statements
        self._depth, self._names, self._in_loop = 0, 0, False
        rows, columns = extents[:2]
        self.variables = [
            Variable("x", kinds[0], (rows, columns)),
            Variable("y", self.pick(*filter(is_float, kinds)), (self.pick(rows, columns),)),
            Variable("z", self.any_kind(), self.any_shape()),
        ]
        self.parameters = list(self.variables)
        self._line("t = 0.7")
        self._history = self._variable() if self.chance(2) else None
        """What the list `history` holds."""
        if self._history:
            self._line(f"history = [{self._history.name}.copy()]")

    def _line(self, text):
        self.lines.append("    " * (self._depth + 1) + text)

    def _name(self, letter):
        self._names += 1
        return f"{letter}{self._names}"

    @contextlib.contextmanager
    def _inside(self, header, *, loop=False):
        saved = list(self.variables), list(self.counters), self._in_loop
        self._line(header)
        self._depth, self._in_loop = self._depth + 1, self._in_loop or loop
        yield
        self._depth -= 1
        self.variables, self.counters, self._in_loop = saved

    def _variable(self, *, array=False):
        return self.pick(*(each for each in self.variables if each.shape or not array))

    def _bounded(self, kind, shape, depth=2):
        """Loops repeat this, so it must not grow fast."""
        text = self.of(kind, shape, depth)
        if self._in_loop and kind != "bool" and self.chance(5):
            return f"np.clip({text}, -1.91, 2.13)" if is_float(kind) else f"({text} % 5)"
        return text

    def _define(self):
        name, form = self._name("v"), self.pick("new", "view", "new", "alias")
        old = self._variable(array=True)
        if form == "alias":
            other = self.pick(*(x for x in self.variables if x[1:] == old[1:])).name
            text = (
                old.name if other == old.name else f"{old.name} if {self.condition()} else {other}"
            )
            made = old._replace(name=name)
        elif form == "view" and (text := self.view(old, shape := self._part_of(old))):
            made = Variable(name, old.kind, shape, is_view=True)
        else:
            made = Variable(name, self.any_kind(), self.any_shape())
            text = f"{self._bounded(made.kind, made.shape)}.copy()"
        self._line(f"{name} = {text}")
        self.variables.append(made)

    def _rebind(self):
        old = self._variable()
        alike = [x for x in self.variables if x[1:] == old[1:] and x != old and not x.is_view]
        if alike and self.chance(5):
            other = self.pick(*alike).name
            swap = f"{old.name}, {other} = {other}, {old.name}"
            self._line(self.pick(swap, f"{old.name} = {other}"))
        else:
            self._line(f"{old.name} = ({self._bounded(old.kind, old.shape)}).copy()")

    def _part_of(self, variable):
        axes = variable.shape[self.pick(*range(len(variable.shape))) :]
        return tuple(self.pick(extent, max(0, extent - 1), extent // 2) for extent in axes)

    def _operator(self, kind):
        updates = ("^=", "|=") if kind == "bool" else ("+=", "-=", "*=")
        return self.pick("=", *updates[: 2 + is_float(kind)], "=")

    def _write(self):
        target = self._variable(array=True)
        shape = self.pick(self._part_of(target), (), target.shape)
        place = self.view(target, shape) or f"{target.name}[...]"
        if place.endswith("[...]"):
            shape = target.shape
        place += "" if place.endswith("]") else "[...]"
        # A plain view on the right may overlap the left.
        source = self.view(target, shape) if self.chance(2) else None
        source = source or self._bounded(target.kind, self.pick(shape, shape, shape[1:]))
        self._line(f"{place} {self._operator(target.kind)} {source}")

    def _update(self):
        target = self._variable()
        operator = self._operator(target.kind).replace("=", "") or "*"
        self._line(f"{target.name} {operator}= {self._bounded(target.kind, target.shape)}")

    def _note(self):
        """Change the Python float or the list."""
        if self._history and self.chance(8):
            self._line(f"history.append({self.of(*self._history[1:3], 1)}.copy())")
        else:
            self._line(f"t = 0.5 * t + 0.1 * float({self.of(self.kinds[0], (), 1)})")

    def _scatter(self):
        name, kind, shape, _ = self._variable(array=True)
        form, count = self.pick(*range(6)), self.pick(*self.extents)
        if form == 0 or not shape[0]:
            self._line(f"{name}[{self.of('bool', shape, 1)}] = {self.of(kind, (), 1)}")
        elif form == 1:
            part = self.pick(":{}", "{}:", "{}::2").format(self.counter())
            self._line(f"{name}[{part}] {self._operator(kind)} {self.of(kind, shape, 1)}[{part}]")
        elif form == 5:
            operands = f"{self.of(kind, shape, 1)}, {self.broadcast(kind, shape, 0)}"
            self._line(f"np.add({operands}, out={self.pick(name, f'{name}[::-1]')})")
        elif form == 2:
            self._line(f"blend({name}, {self.of(kind, shape, 1)}, {self.counter()})")
        else:
            places, rows = self.places(count, shape[0]), self.of(kind, (count, *shape[1:]), 1)
            plain = f"{name}[{places}] {self._operator(kind)} {rows}"
            self._line(plain if form == 3 else f"np.add.at({name}, {places}, {rows})")

    def _branch(self):
        with self._inside(f"if {self.condition()}:"):
            self.block()
        for header in self.pick([], ["else:"], [f"elif {self.condition(0)}:", "else:"]):
            with self._inside(header):
                self.block(1)

    def _leave(self):
        with self._inside(f"if {self.condition()}:"):
            if self.chance(3):
                self._write()
            word = self.pick("break", "continue", "break", "return") if self._in_loop else "return"
            self.finish() if word == "return" else self._line(word)

    def _loop(self):
        name, form = self._name("i"), self.pick(*range(6))
        rows = [x for x in self.variables if x.shape and x.shape[0] < 20]
        if form == 0:
            self._line(f"{name} = 0")
            header = (
                f"while {name} < {self.pick(4, 'n', 9)} and ({self.condition(0)} or {name} < 2):"
            )
        elif form == 1 and rows:
            over, row = self.pick(*rows), self._name("v")
            header = f"for {name}, {row} in enumerate({over.name}):"
        else:
            counter = self.pick(*self.counters)
            bounds = "3", counter, "n", f"{counter}, -1, -1", "1, n + 4, 2", "0", "1", "6", "11"
            header = f"for {name} in range({self.pick(*bounds)}):"
        with self._inside(header, loop=True):
            self.counters.append(name)
            if form == 0:
                self._line(f"{name} += 1")
            elif form == 1 and rows:
                self.variables.append(Variable(row, over.kind, over.shape[1:], is_view=True))
            self.block()
        if self.chance(1):
            with self._inside("else:"):
                self.block(1)

    def block(self, most=3):
        for _ in range(self.pick(*range(1, most + 1))):
            self.statement()
            if self._left <= 0:
                break

    @property
    def can_nest(self):
        return self._depth < _MAX_DEPTH and self._left > 0

    def statement(self):
        self._left -= 1
        forms = [self._write, self._rebind, self._update, self._write, self._define, self._scatter]
        forms += [self._note] * (1 + bool(self._history))
        if self.can_nest:
            forms += [self._loop] * (4 - self._depth) + [self._branch]
            forms += [self._leave] * (1 + self._in_loop)
        self.pick(*forms)()

    def finish(self):
        """The result depends on each element of some of the variables."""
        scored = [*self.parameters[:2], *self.variables[3:][-2:]]
        names = [each.name for each in scored]
        names += ["np.stack(history).sum(axis=0)", "history[n % len(history)]"] * bool(
            self._history
        )
        terms = ["t", *(f"score({name}, {self.kinds[0]})" for name in names)]
        self._line(f"return {' + '.join(terms)}, z.copy()")

    def body(self):
        while self._left > 0:
            self.statement()
        self.finish()
        return "\n".join(self.lines)


_TEMPLATE = """import numpy as np

from fuzzing.prelude import blend, f32, f64, i32, i64, relax, score, weights
from fuzzing.prelude import i8, i16, u8, u16, u32, u64

SETTINGS = {settings}


def program(x, y, z, n):
{body}
"""


@strategies.composite
def cases(draw, targets=("cpu",), family="programs", kind=Program):
    def pick(*options):
        return draw(strategies.sampled_from(options))

    target = pick(*targets)
    floats = ["f32"] if target == "npu" else pick(["f64"], ["f64"], ["f64", "f32"], ["f32"])
    extents = [pick(*_EXTENTS) for _ in range(2)]
    integers = [pick(*WRAPPING), pick(*WRAPPING)] * 2 if family == "integers" else ["i64", "i32"]
    program = kind(
        draw,
        [*floats, *integers, "bool"],
        [*extents, pick(*_EXTENTS[:8])],
        pick(*range(2, 9), 13),
    )
    mode = pick(*["value"] * 5, *["reverse"] * 5, "forward", "both", "second", "mapped")
    points = ["smooth", "ties", *["not finite"] * (mode == "value")]
    settings = {
        "family": family,
        "target": target,
        "mode": mode,
        "point": pick(*points) if family == "programs" else "smooth",
        "memory": pick(None, None, None, 1, 2 << 10, 32 << 10, 1 << 20),
        "plans": pick(0, draw(strategies.integers(1, 999))),
        "arguments": [(each.kind, each.shape) for each in program.parameters],
        "floats": floats,
        "n": pick(3, 5, 2, 0, 1, 8),
    }
    return _TEMPLATE.format(settings=settings, body=program.body())
