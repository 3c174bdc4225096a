"""Special functions and statistics beside SciPy, and the gradients of likelihoods beside JAX."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.scipy.stats
import numpy as np
import scipy
from scipy import special, stats

import loopgrad as lg
import peer
from timing import assert_close, compare

_SIZE, _MOST_ROUNDS = 50_000, 3
_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "gammaln": lambda u: special.gammaln(20 * u),
    "digamma": lambda u: special.digamma(20 * u),
    "ndtri": lambda u: special.ndtri(u),
    "log_ndtr": lambda u: special.log_ndtr(20 * u - 15),
    "i0e": lambda u: special.i0e(30 * u),
    "j0": lambda u: special.j0(30 * u),
    "gammainc": lambda u: special.gammainc(7.5, 20 * u),
    "betainc": lambda u: special.betainc(7.5, 3.5, u),
    "histogram": lambda u: np.histogram(u, 50, density=True)[0],
    "percentile": lambda u: np.percentile(u, [5, 95]),
}


def _likelihoods(xp: Any, dist: Any) -> dict[str, Callable[..., Any]]:
    return {
        "Negative binomial regression": lambda w, x, k: dist.nbinom.logpmf(
            k, xp.exp(w[0]), 1 / (1 + xp.exp(x @ w))
        ).sum(),
        "Probit regression": lambda w, x, k: dist.norm.logcdf(xp.sign(k - 2.5) * (x @ w)).sum(),
    }


def _function(name: str, u: Any, rounds: int) -> None:
    theirs = _FUNCTIONS[name]
    ours = lg.jit(theirs)
    assert_close(ours(u), theirs(u))
    found = compare(lambda: ours(u), lambda: theirs(u), rounds)
    each = (f"{seconds / len(u) * 1e9:.1f}" for seconds in found[:2])
    print(f"| `{name}` | {' | '.join(each)} | {found.speedup:.2f} |")


def run(rounds: int) -> bool:
    rng, rounds = np.random.default_rng(0), min(rounds, _MOST_ROUNDS)
    print(
        f"Functions of {_SIZE:,} numbers in float64, beside SciPy {scipy.__version__} and NumPy\n"
    )
    print("| Function | loopgrad, ns for each | Uncompiled, ns for each | Speed-up |")
    print("|---|--:|--:|--:|")
    for name in _FUNCTIONS:
        _function(name, rng.uniform(size=_SIZE), rounds)
    print()
    jax.config.update("jax_enable_x64", True)
    peer.start_table("Gradients", first_calls=False)
    args = np.full(4, 0.3), rng.normal(size=(_SIZE, 4)), rng.poisson(3, _SIZE).astype(float)
    theirs = _likelihoods(jax.numpy, jax.scipy.stats)
    for name, ours in _likelihoods(np, stats).items():
        peer.row(name, lg.grad(ours), jax.grad(theirs[name]), args, rounds, first_calls=False)
    return True
