"""Random NumPy expressions of a given type and shape, as source text.

A float is compared or rounded only against odd constants, so that rounding rarely decides a path.
"""

import math
from typing import NamedTuple

import numpy as np
from hypothesis import strategies

DTYPES = {"f64": np.float64, "f32": np.float32, "i64": np.int64, "i32": np.int32, "bool": np.bool_}
WRAPPING = {
    name: np.dtype(f"{name[0]}{int(name[1:]) // 8}").type
    for name in "u8 i8 u16 i16 u32 u64".split()
}
"""The integers that the programs' arithmetic is meant to wrap around."""
DTYPES |= WRAPPING


class Variable(NamedTuple):
    name: str
    kind: str
    """A key of DTYPES."""
    shape: tuple[int, ...]
    is_view: bool = False


def is_float(kind):
    return kind.startswith("f")


class Expressions:
    def __init__(self, draw, kinds, extents):
        self._draw, self.kinds, self.extents = draw, kinds, extents
        self.variables = []
        self.counters = ["n"]
        """Python integers that are known only at run time."""

    def pick(self, *options):
        return options[self._draw(strategies.integers(0, len(options) - 1))]

    def chance(self, tenths):
        return self.pick(*range(10)) >= 10 - tenths

    def any_shape(self):
        return tuple(self.pick(*self.extents) for _ in range(self.pick(1, 2, 0, 1, 2)))

    def any_kind(self):
        return self.pick(*filter(is_float, self.kinds), self.kinds[0], *self.kinds)

    def counter(self):
        name = self.pick(*reversed(self.counters))
        return self.pick(name, name, f"({name} + {self.pick(*self.counters)})", f"(2 * {name} - 1)")

    def index(self, extent):
        """Rarely, it can be out of range."""
        if not extent or (self.chance(1) and self.chance(1)):
            return self.counter()
        place = self.pick(0, -1, extent // 2, -extent)
        return self.pick(
            f"{self.counter()} % {extent}", str(place), f"-1 - {self.counter()} % {extent}"
        )

    def window(self, length, extent):
        """A slice that takes `length` of `extent` elements."""
        if length == extent:
            return self.pick(":", ":", "::-1")
        if not length:
            return self.pick(":0", f"{extent}:", "2:1")
        start, step = self.pick(0, extent - length, (extent - length) // 2), self.pick(1, 2, -1, 0)
        if step == 2 and 2 * length - 1 <= extent:
            return f":{2 * length - 1}:2"
        if step == 0:
            moving = f"{self.pick(*self.counters)} % {extent - length + 1}"
            return f"{moving}:{moving} + {length}"
        if step == -1:
            return f"{start + length - 1}:{start - 1 if start else ''}:-1"
        return f"{start}:{start + length}"

    def view(self, variable, shape):
        """A view of a variable that has this shape, or None."""
        name, own = variable.name, variable.shape
        if own == shape and (not own or self.chance(6)):
            return name
        if len(own) == 2 and shape and self.chance(4):
            name, own = f"{name}.T", own[::-1]
        if len(shape) > len(own):
            fits = own and math.prod(own) == math.prod(shape)
            return f"{name}.reshape({shape})" if fits else None
        dropped = range(len(own)) if not shape else [self.pick(0, 1)] * (len(own) - len(shape))
        kept = [extent for axis, extent in enumerate(own) if axis not in dropped]
        if any(map(int.__gt__, shape, kept)) or any(not own[axis] for axis in dropped):
            return None
        lengths = iter(shape)
        parts = [
            self.index(extent) if axis in dropped else self.window(next(lengths), extent)
            for axis, extent in enumerate(own)
        ]
        return f"{name}[{', '.join(parts)}]"

    def constant(self):
        return self.pick(0.37, -0.61, 1.3, 0.093, -1.7)

    def leaf(self, kind, shape):
        variables = sorted(reversed(self.variables), key=lambda each: each.kind != kind)
        start = self.pick(*range(max(1, sum(each.kind == kind for each in variables))))
        for variable in variables[start:] + variables[:start]:
            if found := self.view(variable, shape):
                return self.converted(found, variable.kind, kind)
        return self.converted(f"weights({shape}, {self.kinds[0]})", self.kinds[0], kind)

    def converted(self, text, source, kind):
        if source == kind:
            return text
        if kind == "bool":
            return f"({text} > {self.constant()})" if is_float(source) else f"({text} != 1)"
        if is_float(source) and not is_float(kind):
            text = f"(np.clip({text}, -9, 9) * 1.9 + 0.23)"
            text += ".astype(i64)" * (kind in WRAPPING)  # C leaves a negative float undefined here.
        if source in WRAPPING and kind not in WRAPPING:
            text = f"({text} % 13)"
        return f"{text}.astype({kind})"

    def of(self, kind, shape, depth=2):
        if depth <= 0 or self.chance(1):
            return self.leaf(kind, shape)
        forms = [self._pointwise] * 4 + [self._rearranged, self._reduced, self._selected]
        forms += [self._pointwise, self._product, self._ragged] * is_float(kind)
        return self.pick(*forms)(kind, shape, depth - 1)

    def broadcast(self, kind, shape, depth):
        """An operand whose shape broadcasts to this one."""
        smaller = [shape[1:], (), (shape[0], 1)] if len(shape) == 2 else [()]
        return self.of(kind, self.pick(shape, shape, *smaller), depth)

    def _promoted_to(self, kind):
        others = [x for x in self.kinds if np.result_type(DTYPES[x], DTYPES[kind]) == DTYPES[kind]]
        return self.pick(kind, kind, *others)

    def _pointwise(self, kind, shape, depth):
        if kind == "bool":
            source = self.any_kind()
            forms = "({x} & {y})", "({x} ^ {y})", "(~{x} | {y})"
            if source != "bool":
                return self.converted(self.of(source, shape, depth), source, kind)
        elif is_float(kind):
            forms = (
                *("({x} + {y})", "({x} * {y})", "({y} * {c} - {x})", "({x} * {c})", "np.tanh({x})"),
                *("({x} * ({i} % 3 - 1))", "({y} / (1 + {x} ** 2))", "np.sin({x})", "(-{x})"),
                *("np.maximum({x}, {y} + {c})", "abs({x} + {c})", "np.sqrt(1 + {x} ** 2)"),
                *("np.exp(-({x} ** 2))", "np.log(1 + {x} ** 2)", "np.clip({x}, -0.83, 0.57)"),
                *("({x} * t)", "relax({x}, {i})"),
            )
        elif kind in WRAPPING:
            forms = (
                *("({x} - {y})", "({x} * {y} * 101)", "({x} // {y})", "({x} % {y})", "(~{x})"),
                *("np.maximum({x}, {y})", "({x} >> {y})", "({x} << 5 ^ {y})", "abs(-{x})"),
                *("({x} + ({x} < {i}))", "({x} * ({x} > {y}))", "({x} ** 3)", "({x} + {i} % 99)"),
            )
        else:
            forms = (
                *("({x} + {y})", "({x} * {y} % 7)", "({x} // 2)", "({x} - {i})", "({x} & 5)"),
                *("np.minimum({x}, {y})", "({x} % -3)", "abs({x})", "({y} // ({x} % 3 + 1))"),
            )
        form = self.pick(*forms)
        other = self.broadcast(self._promoted_to(kind), shape, depth) if "{y}" in form else ""
        if "{y} *" in form or "{y} +" in form:  # A Python float would make an integer float64.
            other = f"{other}.astype({kind})"
        return form.format(
            x=self.of(kind, shape, depth), y=other, c=self.constant(), i=self.counter()
        )

    def condition(self, depth=1):
        form = self.pick("data", "counter", "data", "both" if depth else "counter")
        if form == "counter":
            return f"{self.counter()} {self.pick('% 2 == 0', '> 2', '!= 1', '% 3 == 1')}"
        if form == "both":
            return f"({self.condition(0)} {self.pick('and', 'or', 'and not')} {self.condition(0)})"
        return f"{self.of(self.kinds[0], (), depth)} {self.pick('<', '>')} {self.constant()}"

    def _selected(self, kind, shape, depth):
        chosen = self.of(kind, shape, depth)
        if self.chance(3):
            return f"(({chosen} if {self.condition(0)} else {self.of(kind, shape, 0)}).copy())"
        mask = self.broadcast("bool", shape, depth)
        return f"np.where({mask}, {chosen}, {self.broadcast(kind, shape, depth)})"

    def places(self, count, extent):
        """An array of indices, which may repeat."""
        return f"(np.arange({count}) * {self.pick(1, 2, 3)} + {self.counter()}) % {extent}"

    def _rearranged(self, kind, shape, depth):
        if not shape:
            return self._reduced(kind, shape, depth)
        form, (first, *rest) = self.pick(*range(7)), shape
        if form == 0:
            cut = self.pick(first // 2, 0, min(first, 1))
            parts = (self.of(kind, (length, *rest), depth) for length in (cut, first - cut))
            return f"np.concatenate([{', '.join(parts)}])"
        if form == 1 and (extent := self.pick(*self.extents)):
            return f"{self.of(kind, (extent, *rest), depth)}[{self.places(first, extent)}]"
        if form == 2:
            return f"{self.of(kind, shape[::-1], depth)}.T"
        if form == 3:
            return f"np.full({shape}, {self.of(kind, (), depth)})"
        inner, axis = self.of(kind, shape, depth), self.pick(0, -1)
        if form == 4 and is_float(kind):
            return f"(np.cumsum({inner}, axis={axis}) / {shape[axis] + 1})"
        if form == 5 and is_float(kind):
            return f"np.sort({inner}, axis={axis})"
        return f"np.roll({inner}, {self.pick(1, -2, self.counter())}, axis={axis})"

    def _reduced(self, kind, shape, depth):
        extent, axis = self.pick(*self.extents), self.pick(*range(len(shape) + 1))
        inner = self.of(kind, (*shape[:axis], extent, *shape[axis:]), depth)
        if kind == "bool":
            return f"np.{self.pick('any', 'all')}({inner}, axis={axis})"
        if extent and self.chance(4):
            return f"np.{self.pick('max', 'min')}({inner}, axis={axis})"
        total = f"np.sum({inner}, axis={axis}, dtype={kind})"
        return f"({total} / {extent + 1})" if is_float(kind) else f"({total} % 11)"

    def _product(self, kind, shape, depth):
        extent = self.pick(*self.extents)
        if len(shape) > 2:
            return self._pointwise(kind, shape, depth)
        if len(shape) == 2 and self.chance(3):
            return f"np.outer({self.of(kind, shape[:1], depth)}, {self.of(kind, shape[1:], 0)})"
        cut = 1 if len(shape) == 2 else self.pick(0, len(shape))
        left, right = (*shape[:cut], extent), (extent, *shape[cut:])
        return f"({self.of(kind, left, depth)} @ {self.of(kind, right, 0)} / {extent + 1})"

    def _ragged(self, kind, shape, depth):
        """A sum over a part whose extent is known only at run time."""
        extent = self.pick(*self.extents)
        part = self.pick(":{}", "{}:", ":{}:2").format(self.counter())
        rows = f"{self.of(kind, (extent, *shape), depth)}[{part}]"
        if len(shape) < 2 and self.chance(5):
            return f"({self.of(kind, (extent,), 0)}[{part}] @ {rows} / {extent + 1})"
        return f"(np.sum({rows}, axis=0) / {extent + 1})"
