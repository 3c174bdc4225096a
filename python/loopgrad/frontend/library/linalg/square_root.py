"""The principal square root of a matrix, by the scaled iteration of Denman and Beavers."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad.frontend.library.building import require, run
from loopgrad.frontend.library.linalg import triangular
from loopgrad.frontend.library.linalg.implicit import order, stopped, with_symmetric_jacobian
from loopgrad.frontend.library.linalg.matrices import adjoint, identity_like
from loopgrad.frontend.tracer.trace import Limitation
from loopgrad.staging import native

_MOST_STEPS = 50
_NO_ROOT = Limitation(
    "in compiled code, sqrtm needs a matrix that has no eigenvalue at or near zero or the negative "
    "axis; for a symmetric one, take the roots of the eigenvalues from `eigh`"
)


@native
def _step(root: Any, inverse: Any) -> tuple[Any, Any, Any]:
    """The next estimates of the root and of its inverse, and how far they were from agreeing."""
    first, second = triangular.inverse(inverse, None), triangular.inverse(root, None)
    sizes = [np.linalg.norm(stopped(x)) for x in (first, second, root, inverse)]
    scale = (sizes[0] / sizes[2] * (sizes[1] / sizes[3])) ** 0.25
    gap = np.linalg.norm(stopped(first - root)) / sizes[2]
    return (scale * root + first / scale) / 2, (scale * inverse + second / scale) / 2, gap


def _steps_needed(root: Any, inverse: Any, limit: float) -> int:
    for count in range(1, _MOST_STEPS):
        root, inverse, gap = _step(root, inverse)
        if not gap > limit:
            return count
    return _MOST_STEPS


def _iterate(root: Any, inverse: Any, count: int) -> Any:
    for _ in range(count):
        root, inverse, _ = _step(root, inverse)
    return root


def sqrtm(a: Any) -> Any:
    """Its adjoint is a gradient, as that of `expm` is."""
    eps, fixed = float(np.finfo(a.dtype).eps), stopped(a)
    # Each further step doubles the number of derivatives that have converged.
    count = run(_steps_needed, fixed, identity_like(a), eps**0.5) + 1 + order().bit_length()

    def root_of(x: Any) -> Any:
        return adjoint(run(_iterate, x, identity_like(x), count))

    found = adjoint(with_symmetric_jacobian(root_of, a))
    error = np.linalg.norm(stopped(found) @ stopped(found) - fixed)
    is_root = (count < _MOST_STEPS) & (error <= eps ** (2 / 3) * np.linalg.norm(fixed))
    require(is_root, np.linalg.LinAlgError, _NO_ROOT)
    return found
