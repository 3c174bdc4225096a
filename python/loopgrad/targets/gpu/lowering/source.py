"""Writing `gpu` functions as C, for OpenCL, CUDA or HIP.

Integers are unsigned, so that they wrap around, and are cast where the sign matters. A 16-bit float
is its bits. What differs between the languages is in the preludes, and in `_Language`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from mlir import ir

from loopgrad.dtypes import BOOL, F32, F64, I32, DType
from loopgrad.ir import control, walk
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import describe, element_of, info, shape_of
from loopgrad.targets.gpu.lowering import single_barrier, spelling
from loopgrad.targets.gpu.lowering.lower import functions_in, runs_alone
from loopgrad.targets.gpu.target import Gpu


class _Language(NamedTuple):
    preludes: Sequence[str]
    heading: str
    vector: str
    packed: str
    lane: str
    accessed: str
    """The type through which memory is read, at some alignment and whatever was stored."""


_CUDA = _Language(
    ("cuda.h", "cuda_like.h"),
    'extern "C" __global__ void __launch_bounds__({bounds}) {name}',
    "vec<{element}, {lanes}>",
    "{type}{{{{{items}}}}}",
    "{vector}.s[{number}]",
    "typedef stored<{type}, {alignment}> {name};",
)
_LANGUAGES = {
    "opencl": _Language(
        ("opencl.h",),
        "__kernel __attribute__((reqd_work_group_size({threads}, 1, 1))) void {name}",
        "{element}{lanes}",
        "({type})({items})",
        "{vector}.s{number:x}",
        "typedef struct __attribute__((packed, aligned({alignment}), may_alias)) "
        "{{ {type} x; }} {name};",
    ),
    "cuda": _CUDA,
    "hip": _CUDA._replace(preludes=("hip.h", "cuda_like.h")),
}
LANGUAGES = tuple(_LANGUAGES)


def _literal(number: float, element: DType) -> str:
    if element.is_half:
        return f"(ushort){np.array(number).astype(element.numpy).view(np.uint16)}"
    if element == BOOL:
        return "true" if number else "false"
    if element.bits < 32:  # Its variables are promoted to int, and are never negative.
        return f"{number % 2**element.bits}U"
    if element not in (F32, F64):
        return f"{number}{'U' if element == I32 else 'UL'}"
    if math.isfinite(number):
        return f"{number!r}{'f' if element == F32 else ''}"
    name = "NAN" if math.isnan(number) else "-INFINITY" if number < 0 else "INFINITY"
    return f"({spelling.TYPES[element]}){name}"


class _Writer:
    def __init__(self, language: _Language, plain_barriers: bool) -> None:
        self._language, self._plain_barriers = language, plain_barriers
        self.lines: list[str] = []
        self.typedefs: dict[str, str] = {}
        self._names: dict[ir.Value, str] = {}
        self._matrices: dict[ir.Value, list[list[str]]] = {}
        self._indent = 0
        self._types: dict[str, str] | None = None
        """The variables' types, if `single_barrier` will declare them and this writer must not."""

    def _line(self, text: str) -> None:
        self._indent -= text.startswith("}")
        self.lines.append("  " * self._indent + text)
        self._indent += text.endswith("{")

    def _type(self, type_: ir.Type) -> str:
        _, element, shape = describe(type_)
        scalar = spelling.TYPES[element]
        return self._language.vector.format(element=scalar, lanes=shape[0]) if shape else scalar

    def _name(self, value: ir.Value) -> str:
        return self._names.setdefault(value, f"v{len(self._names)}")

    def _define(self, value: ir.Value, text: str) -> None:
        self._line(f"{self._declared(self._type(value.type), self._name(value))} = {text};")

    def _declared(self, type_: str, name: str) -> str:
        if self._types is None:
            return f"{type_} {name}"
        self._types[name] = type_
        return name

    def _pack(self, value: ir.Value, items: Sequence[str]) -> str:
        return self._language.packed.format(type=self._type(value.type), items=", ".join(items))

    def _lanes(self, vector: ir.Value) -> list[str]:
        name, lane = self._name(vector), self._language.lane
        return [lane.format(vector=name, number=k) for k in range(info(vector).size())]

    # Memory and vectors.

    def _accessed(self, op: ir.Operation, view: ir.Value, value: ir.Value) -> str:
        alignment, described = op.attributes["alignment"].value, info(value)
        name = f"{described.element}x{described.size()}_at{alignment}"
        text = self._language.accessed.format(
            type=self._type(value.type), alignment=alignment, name=name
        )
        self.typedefs[name] = text
        memory, address = map(self._name, walk.operands(view.owner.operation))
        return f"(({memory.upper()} {name} *)({memory} + {address}))->x"

    def _constant(self, op: ir.Operation) -> None:
        value, shape, content = op.result, shape_of(op.result), op.attributes["value"]
        text = _literal((content.get_splat_value() if shape else content).value, element_of(value))
        if len(shape) == 2:
            self._matrices[value] = [[text] * 2] * (shape[0] or 0)
        else:
            text = self._pack(value, [text] * info(value).size()) if shape else text
            self._names[value] = f"({text})" if text[0] in "-(" else text

    def _vector(self, op: ir.Operation) -> None:
        name, given, value = op.name, walk.operands(op), op.result
        if name == "vector.insert":
            self._matrices[value] = list(self._matrices[given[1]])
            self._matrices[value][walk.integers(op, "static_position")[0]] = self._lanes(given[0])
        elif name == "vector.extract":
            *row, number = walk.integers(op, "static_position")
            self._define(
                value, (self._matrices[given[0]][row[0]] if row else self._lanes(given[0]))[number]
            )
        else:
            self._define(
                value,
                self._pack(value, [*map(self._name, given)] * (info(value).size() // len(given))),
            )

    def _mma(self, op: ir.Operation) -> None:
        name, kinds = self._name(op.result), ("ushort", "ushort", "float")
        for suffix, kind, value in zip("abc", kinds, walk.operands(op), strict=True):
            items = [item for row in self._matrices[value] for item in row]
            self._line(f"{kind} {name}{suffix}[] = {{{', '.join(items)}}};")
        self._line(f"MMA({element_of(op.operands[0])}, {name}a, {name}b, {name}c);")
        self._matrices[op.result] = [[f"{name}c[{2 * i + j}]" for j in (0, 1)] for i in (0, 1)]

    # Control flow.

    def _declare(self, targets: Iterable[ir.Value]) -> None:
        for target in targets:
            text = self._declared(self._type(target.type), self._name(target))
            if self._types is None:
                self._line(f"{text};")

    def _assign(self, targets: Sequence[ir.Value], values: Sequence[ir.Value]) -> None:
        """A parallel assignment: all values are read before any target is written."""
        pairs = [(x, self._name(y)) for x, y in zip(targets, values, strict=True)]
        written = {self._name(target) for target in targets}
        for k, (target, source) in enumerate(pairs):
            if source in written:
                pairs[k] = target, f"{self._name(target)}_next"
                self._line(f"{self._type(target.type)} {pairs[k][1]} = {source};")
        for target, source in pairs:
            self._line(f"{self._name(target)} = {source};")

    def _mark_loop(self, blocks: Sequence[ir.Block]) -> None:
        if self._types is not None and any(map(single_barrier.has_barrier, blocks)):
            self._line(single_barrier.LOOP)

    def _structured(self, op: ir.Operation) -> None:
        given, results, blocks = walk.operands(op), walk.results(op), walk.blocks(op)
        first = walk.arguments(blocks[0])
        self._declare(results)
        if op.name == "scf.if":
            self._line(f"if ({self._name(given[0])}) {{")
            self._assign(results, self._block(blocks[0]))
            if blocks[1:] and (results or len(blocks[1].operations) > 1):
                self._line("} else {")
                self._assign(results, self._block(blocks[1]))
        elif op.name == "scf.for":
            index, (lower, upper, step) = self._name(first[0]), map(self._name, given[:3])
            self._names.update(zip(first[1:], map(self._name, results), strict=True))
            self._assign(results, given[3:])
            start = f"{self._declared('long', f'{index}s')} = {lower}"
            self._mark_loop(blocks)
            self._line(f"for ({start}; {index}s < (long){upper}; {index}s += (long){step}) {{")
            self._define(first[0], f"{index}s")
            self._assign(results, self._block(blocks[0]))
        else:
            self._names.update(
                zip(walk.arguments(blocks[1]), map(self._name, results), strict=True)
            )
            self._declare(first)
            self._assign(first, given)
            self._mark_loop(blocks)
            self._line("while (true) {")
            goes_on, *passed = self._block(blocks[0])
            self._assign(results, passed)
            self._line(f"if (!{self._name(goes_on)}) break;")
            self._assign(first, self._block(blocks[1]))
        self._line("}")

    def _block(self, block: ir.Block) -> list[ir.Value]:
        *code, end = walk.ops(block)
        for op in code:
            name, given = op.name, walk.operands(op)
            if name in control.STRUCTURED:
                self._structured(op)
            elif name == "arith.constant":
                self._constant(op)
            elif name == "memref.load":
                self._define(op.result, self._accessed(op, given[0], op.result))
            elif name == "memref.store":
                self._line(f"{self._accessed(op, given[1], given[0])} = {self._name(given[0])};")
            elif name == "memref.atomic_rmw":
                address, value = self._name(given[1].owner.operands[1]), self._name(given[0])
                self._line(f"add_atomically_{element_of(given[0])}(heap + {address}, {value});")
            elif name.startswith("vector."):
                self._vector(op)
            elif name == "nvgpu.mma.sync":
                self._mma(op)
            elif name in ("gpu.barrier", "device.stop"):
                self._line("BARRIER();" if name == "gpu.barrier" else "return;")
            elif name != "memref.view":
                if (text := spelling.expression(op, [*map(self._name, given)])) is None:
                    raise InvalidIR(op, f"'{name}' cannot be written in C")
                self._define(op.result, text)
        return walk.operands(end)

    def function(self, op: ir.Operation) -> None:
        entry, threads = walk.body(op), walk.integers(op, "known_block_size")[0]
        name, (heap, *given, shared) = op.attributes["sym_name"].value, walk.arguments(entry)
        self._names, start = {heap: "heap", shared: "shared"}, len(self.lines)
        self._types = {} if self._plain_barriers and single_barrier.needs_rewriting(entry) else None
        words, self._indent = [*map(self._name, given)], 1
        self._block(entry)
        before, code = list[str](), self.lines[start:]
        if self._types is not None:
            before, code = single_barrier.rewrite(name, code, self._types, words)
        elif self._plain_barriers and single_barrier.has_barrier(entry):
            code.append("  BARRIER();")  # Or PoCL confuses the last branch with an early return.
        if before or walk.uses(shared):
            code.insert(0, f"  DECLARE_SHARED({info(shared).size()});")
        if walk.find(entry, "nvgpu.mma.sync"):
            code.insert(0, f"  DECLARE_MMA({threads});")
        bounds = f"{threads}, 1" if runs_alone(op) else threads
        heading = self._language.heading.format(threads=threads, bounds=bounds, name=name)
        parameters = ", ".join(["HEAP char *heap", *(f"ulong {word}" for word in words)])
        self.lines[start:] = [*before, f"{heading}({parameters}) {{", *code, "}\n"]


def _needed(prelude: str, code: str) -> str:
    """A prelude's parts. One that starts with `// For NAME...` is left out if the code has none."""
    kept = []
    for part in prelude.split("\n\n"):
        heading, _, rest = part.partition("\n")
        names = heading.removeprefix("// For ").split() if heading.startswith("// For ") else None
        if names is None:
            kept.append(part)
        elif any(name in code for name in names):
            kept.append(rest)
    return "\n\n".join(kept).rstrip()


def source_of(module: ir.Operation, language: str, gpu: Gpu) -> str:
    writer = _Writer(_LANGUAGES[language], gpu.plain_barriers and language == "opencl")
    for function in functions_in(module):
        writer.function(function)
    code, folder = "\n".join(writer.lines), Path(__file__).with_name("preludes")
    preludes = (_needed((folder / x).read_text(), code) for x in _LANGUAGES[language].preludes)
    return "\n\n".join([*preludes, "\n".join(writer.typedefs.values()), code])
