"""The MLIR context, builders, the pass base class and diagnostics."""

import mlir.ir  # noqa: F401  (loads the libraries that the _compiler extension needs)
