"""The lowering of each ATen operator. To add one, add it to the module of its kind."""

from loopgrad.importers.torch.aten import (  # noqa: F401  They fill the table.
    creation,
    indexing,
    networks,
    pointwise,
    products,
    reductions,
    scalars,
    shapes,
    windows,
)
from loopgrad.importers.torch.aten.registry import LOWERINGS

__all__ = ["LOWERINGS"]
