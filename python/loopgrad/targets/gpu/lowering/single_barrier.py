"""Rewriting a task's C so that it has one barrier, in one plain loop.

PoCL miscompiles barriers in branches, and returns between barriers. So the task becomes a state
machine: a function with no barriers runs one stage, from a barrier to the next, and a structure
holds the variables that are live across stages.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from mlir import ir

from loopgrad.ir import control, walk

LOOP = "// A loop with barriers."
"""Marks such a loop. Its header counts as a stage of its own, since its end jumps back there."""
_VARIABLE = re.compile(r"\bv\d+\w*")


def has_barrier(block: ir.Block) -> bool:
    return bool(walk.find(block, "gpu.barrier"))


def needs_rewriting(entry: ir.Block) -> bool:
    """Whether it has barriers, unless it is a grid's kernel whose loops with them are static."""
    code = list(walk.nested(entry))
    names = {op.name for op in code}
    if "gpu.barrier" not in names or "nvgpu.mma.sync" in names:
        return False
    around = (op for op in code if any(map(has_barrier, walk.blocks(op))))
    return "gpu.block_id" not in names or not all(map(control.static_trips, around))


def rewrite(
    name: str, lines: Sequence[str], types: Mapping[str, str], words: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The function, and the kernel's body that calls it. `lines` declare no variables."""
    pieces = re.split(rf"BARRIER\(\);|{LOOP}", text := "\n".join(lines))
    counts = Counter(x for piece in pieces for x in set(_VARIABLE.findall(piece)))
    counters = re.findall(rf"{LOOP}\s*for \((\w+)", text)
    kept = {x: types[x] for x in types if counts[x] > 1 or x in counters}
    text = _VARIABLE.sub(lambda found: f"kept->{found[0]}" if found[0] in kept else found[0], text)
    first, *later = text.replace("return;", "return 0;").split("BARRIER();")
    text = first + "".join(f"return {k}; stage{k}:;{x}" for k, x in enumerate(later, 1))
    given = {"heap": "HEAP char *", "shared": "SHARED char *", "thread": "ulong "}
    given["block"] = "ulong "  # PoCL crashes if a function that is not inlined asks for its place.
    parameters = ", ".join(
        [*(kind + x for x, kind in given.items()), *(f"ulong {x}" for x in words)]
    )
    function = [
        "typedef struct {\n  int stage;",
        *(f"  {kind} {x};" for x, kind in kept.items()),
        f"}} {name}_kept;\n",
        f"__attribute__((noinline)) int {name}_stage({name}_kept *kept, {parameters}) {{",
        *(f"  {kind} {x};" for x, kind in types.items() if x not in kept),
        "  switch (kept->stage) {",
        *(f"  case {k + 1}: goto stage{k + 1};" for k in range(len(later))),
        "  }",
        text.replace("THREAD", "thread").replace("BLOCK", "block"),
        "  return 0;",
        "}\n",
    ]
    call = f"{name}_stage({', '.join(['&kept, heap, shared, THREAD, BLOCK', *words])})"
    loop = ["do {", f"  kept.stage = {call};", "  BARRIER();", "} while (kept.stage);"]
    return function, [f"  {x}" for x in (f"{name}_kept kept;", "kept.stage = 0;", *loop)]
