"""Which of PyTorch's operators a graph can hold, once it is functional and decomposed."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Iterable
from typing import Any

import torch

from loopgrad.importers import routing
from loopgrad.importers.torch import capture, decompositions, recurrent
from loopgrad.importers.torch.aten import LOWERINGS

_SOMETIMES_KEPT = (
    "adaptive_max_pool2d adaptive_max_pool3d upsample_bilinear2d upsample_bicubic2d".split()
)
"""Their decompositions decline some shapes or types."""


def _overloads(name: str) -> list[Any]:
    """Those that a name stands for."""
    namespace, _, rest = name.partition(".")
    packet = getattr(getattr(torch.ops, namespace), rest.partition(".")[0], None)
    if not isinstance(packet, torch._ops.OpOverloadPacket):
        return []
    found = (getattr(packet, each) for each in packet.overloads())
    return [op for op in found if routing.names(name, str(op))]


def _is_dispatched(op: Any) -> bool:
    """Some overloads exist only for TorchScript."""
    return bool(torch._C._dispatch_has_kernel(op.name()))


def _survives(op: Any) -> bool:
    is_decomposed = op in decompositions.table() or op in recurrent.DECOMPOSITIONS
    is_kept = not is_decomposed or op._opname in _SOMETIMES_KEPT
    return _is_dispatched(op) and is_kept and not op._schema.is_mutable


def objection(name: str) -> str | None:
    """Why no graph can hold an operator of this name."""
    if name == capture.DRAW_MASK or any(routing.names(name, each) for each in LOWERINGS):
        return None
    namespace, _, rest = name.partition(".")
    if namespace == "higher_order":
        return None if hasattr(torch.ops.higher_order, rest) else "PyTorch has no such operator"
    if namespace == "torch":
        is_symbolic = rest.startswith(("sym_", "_sym_")) and hasattr(torch, rest)
        return None if is_symbolic else "a graph holds operators such as aten.gelu, not functions"
    if not (overloads := _overloads(name)):
        close = difflib.get_close_matches(name, {x.rpartition(".")[0] for x in LOWERINGS}, 1)
        return "PyTorch has no such operator" + "".join(f" (is it {x}?)" for x in close)
    if any(map(_survives, overloads)):
        return None
    if all(op._schema.is_mutable for op in overloads):
        return "it writes in place, and a graph holds its functional form instead"
    return "it is decomposed into other operators first"


def warn_of_export_only(replaced: Iterable[str]) -> None:
    """`torch.export` keeps some composite operators whole, and `torch.compile` never does."""
    for name in replaced:
        kept = [*filter(_survives, _overloads(name) if name.startswith("aten.") else ())]
        if kept and all(op._can_decompose() for op in kept):
            warnings.warn(
                f"the replacement for {name} has no effect under torch.compile, which decomposes "
                "that operator. It holds for programs of torch.export. `lg.routes()` shows the "
                "operators that run.",
                stacklevel=2,
            )
