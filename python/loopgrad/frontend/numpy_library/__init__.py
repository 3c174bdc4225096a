"""NumPy's functions and array methods, on traced values. Importing this fills the tables."""

from loopgrad.frontend.numpy_library import (  # noqa: F401
    creation,
    indexing,
    linear_algebra,
    operators,
    reductions,
    shapes,
    ufuncs,
)
