"""The root finders of scipy.optimize. Importing this fills the tables."""

from loopgrad.frontend.library.scipy.optimize import roots  # noqa: F401
