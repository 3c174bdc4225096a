"""scipy.sparse. Importing this package adds its functions and methods to the tracer's tables."""

from loopgrad.frontend.library.scipy.sparse import (  # noqa: F401
    arithmetic,
    construction,
    reductions,
    subscripts,
)
