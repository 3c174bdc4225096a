"""Errors of compiled elementary functions, in ulps. Run it to print docs/accuracy.md's table."""

import mpmath
import numpy as np
import scipy.special

import loopgrad as lg

FUNCTIONS = {
    **{
        name: getattr(np, name)
        for name in "exp exp2 expm1 log log2 log10 log1p power sin cos sinh cosh tanh".split()
    },
    **{
        name: getattr(np, name)
        for name in "tan arcsin arccos arctan arctan2 arcsinh arccosh arctanh cbrt fmod".split()
    },
    "erf": scipy.special.erf,
    "erfc": scipy.special.erfc,
}

_IN_MPMATH = {
    "exp2": lambda x: 2**x,
    "log2": lambda x: mpmath.log(x, 2),
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    "fmod": lambda x, y: mpmath.sign(x) * (abs(x) % abs(y)),
}
_LONG_DOUBLE_IS_WIDER = np.finfo(np.longdouble).nmant >= 63


def bits_of(x):
    return x.view(f"i{x.itemsize}")


def _neighbours(points, dtype, reach=4):
    """The numbers around each point and around its negative."""
    near = bits_of(np.abs(np.asarray(points, dtype)))[:, None] + np.arange(-reach, reach + 1)
    near = near.astype(f"i{np.dtype(dtype).itemsize}").view(dtype).ravel()
    return np.concatenate([near, -near])


def _closest_to_right_angles(dtype):
    """In each binade, numbers that are nearly a multiple of pi / 2, from continued fractions."""
    found, precision = [], np.finfo(dtype).nmant + 1
    with mpmath.workprec(300):
        for exponent in range(1, 40):
            unit = 2.0 ** (exponent - precision)
            rest, previous, current = mpmath.pi / 2 / unit, 0, 1
            while current < 2**precision:
                found.append(current * unit)
                whole = int(rest)
                rest, previous, current = 1 / (rest - whole), current, whole * current + previous
    return found


def _boundaries(name, dtype):
    """Where the function, or the way that it is computed, changes character."""
    limits, ln2 = np.finfo(dtype), np.log(2)
    points = [0, 0.5, 1, 2, limits.smallest_normal, limits.eps / 2, limits.eps, limits.max]
    if name in ("sin", "cos", "tan"):
        eighths = np.arange(1, 100) * np.pi / 4
        return [
            *points,
            0.785,
            0.786,
            2.356,
            2**16,
            2**20,
            2**32,
            *eighths,
            *_closest_to_right_angles(dtype),
        ]
    if name.startswith("log"):
        roots = np.sqrt(2) * 2.0 ** np.array([-1, 0, 1, 60, limits.minexp - 1, limits.minexp - 9])
        return [*points, *roots, *np.abs(roots - 1)]
    if name.startswith("arc"):
        powers = 2.0 ** np.arange(-limits.nmant - 2, limits.nmant)
        return [*points, *powers, *(1 + powers), *(1 - powers), np.sqrt(limits.max)]
    if name.startswith("erf"):
        return [*points, 3.9, 4, 5.9, 6, 9.2, 10.05, 10.1, 26.55, 27.22, 27.3]
    lowest, highest = limits.nmant - limits.minexp, limits.maxexp
    steps = np.r_[0:8, limits.nmant : limits.nmant + 5, highest - 3 : highest + 2]
    steps = np.r_[steps, highest - 2 * limits.nmant - 3, lowest : lowest + 5]
    steps = np.r_[steps, steps + 0.5]
    return [*points, *steps * {"exp2": 1, "tanh": ln2 / 2}.get(name, ln2)]


def _power_arguments(dtype, count, rng):
    """Bases of every size, each with an exponent that keeps the result near the type's range."""
    reach = -np.log(np.finfo(dtype).smallest_subnormal) + 1
    logs = np.concatenate([rng.uniform(-size, size, count) for size in (1e-4, 0.7, 5, reach)])
    x = np.exp(logs).astype(dtype)
    y = rng.uniform(-1, 1, len(x)) * rng.choice([3, reach], len(x)) / logs
    negative = rng.random(len(x)) < 0.1
    return np.where(negative, -x, x), np.where(negative, np.round(y), y).astype(dtype)


@np.errstate(all="ignore")
def arguments(name, dtype, count, seed=0):
    """Arrays of arguments: `count` from each of several distributions, then the hard cases."""
    rng, limits = np.random.default_rng(seed), np.finfo(dtype)
    special = [0, limits.smallest_subnormal, 0.5, 1, 1.5, 2, 3, limits.max, np.inf, np.nan]
    special = np.array([*special, 2.0**limits.nmant + 1, 2.0 ** (limits.nmant + 1)], dtype)
    special = np.concatenate([special, -special])
    if name == "power":
        pairs = zip(_power_arguments(dtype, count, rng), np.meshgrid(special, special), strict=True)
        return [np.concatenate([random, grid.ravel()]) for random, grid in pairs]
    sizes = 0.4, 1, 2, 7, 30, 1.06 * limits.maxexp
    parts = [rng.uniform(-size, size, count).astype(dtype) for size in sizes]
    parts.append(np.exp2(rng.uniform(-40, 40, count)).astype(dtype))
    parts.append(np.frombuffer(rng.bytes(count * limits.bits // 8), dtype))
    parts.append(rng.uniform(-2, 2, count // 8).astype(dtype) * limits.smallest_normal)
    if name in ("arccosh", "arctanh"):
        parts.append(
            1 + np.exp2(rng.uniform(-30, 0, count)).astype(dtype) * (1 if name == "arccosh" else -1)
        )
    x = np.concatenate([*parts, _neighbours(_boundaries(name, dtype), dtype), special])
    if FUNCTIONS[name].nin == 1:
        return [x]
    # Neighbours come from one distribution, and shuffled pairs from any two.
    pairs = (x, x), (np.roll(x, 1), rng.permutation(x))
    return [
        np.concatenate([*random, grid.ravel()])
        for random, grid in zip(pairs, np.meshgrid(special, special), strict=True)
    ]


def _by_mpmath(name, args, rough):
    function = _IN_MPMATH.get(name) or getattr(mpmath, name.replace("arc", "a"))
    exact = rough.astype(object)
    # SciPy's erfc gives zero where the result is subnormal.
    is_needed = (rough != 0) | ((name == "erfc") & (args[0] < 30))
    is_needed &= np.isfinite([rough, *args]).all(axis=0) & ((name != "erfc") | (args[0] > -30))
    with mpmath.workprec(80):
        for k in np.flatnonzero(is_needed):
            exact[k] = function(*(mpmath.mpf(x[k]) for x in args))
    return exact


@np.errstate(all="ignore")
def reference(name, args):
    """The results, with at least 11 more bits than the arguments have."""
    function = FUNCTIONS[name]
    if args[0].dtype == np.float32:
        return function(*(x.astype(np.float64) for x in args))
    if _LONG_DOUBLE_IS_WIDER and hasattr(np, name):
        return function(*(x.astype(np.longdouble) for x in args))
    return _by_mpmath(name, args, function(*args))


@np.errstate(all="ignore")
def errors(found, exact):
    """In ulps of the exact result. A wrong sign, zero, infinity or NaN is an infinite error."""
    rounded, limits = exact.astype(found.dtype), np.finfo(found.dtype)
    below = np.where(abs(rounded) > abs(exact), np.nextafter(abs(rounded), 0), abs(rounded))
    ulp = np.spacing(np.minimum(below, np.nextafter(limits.max, 0)))
    is_special = ~np.isfinite(rounded) | (exact == 0)
    distance = (abs(found.astype(exact.dtype) - exact) / ulp.astype(exact.dtype)).astype(np.float64)
    distance = np.where(is_special, np.where(found == rounded, 0, np.inf), distance)
    distance[np.isnan(distance) | (np.signbit(found) != np.signbit(rounded))] = np.inf
    return np.where(np.isnan(found) & np.isnan(rounded), 0, distance)


def on_vectors(name, target):
    function = FUNCTIONS[name]
    return lg.jit(lambda *args: function(*args), target=target)


def _largest_errors(name, dtype, targets):
    is_slow = dtype == np.float64 and not (_LONG_DOUBLE_IS_WIDER and hasattr(np, name))
    args = arguments(name, dtype, 20_000 if is_slow else 1_000_000, seed=1)
    exact = reference(name, args)
    return [errors(on_vectors(name, target)(*args), exact).max() for target in targets]


def main():
    for name in FUNCTIONS:
        single, double = (
            _largest_errors(name, t, ("cpu", "sse4")) for t in (np.float32, np.float64)
        )
        cells = [f"{np.ceil(100 * error) / 100:.2f}" for error in (*single, *double)]
        print(f"| `{name}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
