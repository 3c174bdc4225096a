"""The generated op classes expect upstream's helpers in a sibling module of this name."""

from mlir.dialects import _ods_common


def __getattr__(name: str) -> object:
    return getattr(_ods_common, name)
