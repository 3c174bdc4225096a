"""The library's functions on complex numbers. This is imported when a trace first meets one."""

from loopgrad.frontend.library.complex_numbers import (
    arrays,  # noqa: F401
    products,  # noqa: F401
    reductions,  # noqa: F401
)
