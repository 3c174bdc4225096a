"""NumPy's less common functions, written with the common ones. Importing this fills the tables.

That happens only when a program first calls a function that the tables lack.
"""

from loopgrad.frontend.library.numpy.extras import (
    editing,  # noqa: F401
    grids,  # noqa: F401
    histograms,  # noqa: F401
    mapping,  # noqa: F401
    missing_data,  # noqa: F401
    polynomials,  # noqa: F401
    rearranging,  # noqa: F401
    sets,  # noqa: F401
    statistics,  # noqa: F401
)
