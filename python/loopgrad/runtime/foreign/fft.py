"""Finding the native Fourier transform, which serves lengths that are known only at run time."""

from __future__ import annotations

from loopgrad.runtime.foreign import Native

RESOLVER = f"{__name__}:transform"


def transform(dtype: str, inputs: int, results: int) -> Native:
    """It takes parts with three axes, as a `diff.fft` along the second with `any_length` does."""
    return Native(f"fft.{dtype}", [inputs, results])
