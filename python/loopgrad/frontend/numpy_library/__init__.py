"""NumPy's functions and array methods, on traced values. Importing this fills the tables.

These modules adapt NumPy's signatures and type rules. The computing is in `loopgrad.ops`.
"""

from loopgrad.frontend.numpy_library import (  # noqa: F401
    conversion,
    creation,
    flat,
    indexing,
    joining,
    layers,
    linear_algebra,
    operators,
    ordering,
    pointwise,
    reductions,
    reshaping,
    sampled,
    selection,
    shapes,
    solvers,
    special,
    ufuncs,
)
