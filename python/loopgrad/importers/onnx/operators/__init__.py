"""The lowering of each ONNX operator. Those that ONNX defines by others need none."""

from loopgrad.importers.onnx.operators import (  # noqa: F401  They fill the table.
    control,
    indexing,
    networks,
    pointwise,
    recurrent,
    reductions,
    resizing,
    shapes,
    windows,
)
from loopgrad.importers.onnx.operators.registry import LOWERINGS

__all__ = ["LOWERINGS"]
