"""The functions of `scipy.linalg`. As SciPy does, these compute in their arguments' precision.

An `overwrite_` option only permits a change to an argument, so none is made.
"""

from loopgrad.frontend.library.linalg.scipy import special_matrices, spectra, systems  # noqa: F401
