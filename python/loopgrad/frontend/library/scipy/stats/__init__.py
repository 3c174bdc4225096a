"""The distributions of scipy.stats, on traced values. Importing this fills the tables."""

from loopgrad.frontend.library.scipy.stats import (
    association,  # noqa: F401
    methods,  # noqa: F401
    multivariate,  # noqa: F401
    sampling,  # noqa: F401
    summaries,  # noqa: F401
)
