"""NumPy's functions and array methods, on traced values. Importing this fills the tables.

These modules adapt NumPy's signatures and type rules. The computing is in `loopgrad.ops`.
"""

from loopgrad.frontend.library.numpy import (
    complex_parts,  # noqa: F401
    conversion,  # noqa: F401
    creation,  # noqa: F401
    flat,  # noqa: F401
    indexing,  # noqa: F401
    joining,  # noqa: F401
    linear_algebra,  # noqa: F401
    operators,  # noqa: F401
    ordering,  # noqa: F401
    pointwise,  # noqa: F401
    reductions,  # noqa: F401
    reshaping,  # noqa: F401
    sampled,  # noqa: F401
    selection,  # noqa: F401
    shapes,  # noqa: F401
    ufuncs,  # noqa: F401
)
