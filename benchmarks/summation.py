"""The error and the time of long float32 sums and products, beside NumPy's and PyTorch's.

Run it with `python benchmarks/summation.py`. Errors are relative to the largest exact result.
"""

import time

import numpy as np
import torch

import loopgrad as lg

rng = np.random.default_rng(0)


def uniform(*shape):
    return rng.random(shape, np.float32)


def tenths(*shape):
    return np.full(shape, 0.1, np.float32)


def peaked(*shape):
    """Rows of attention weights: one is near 1, and each other is below its last bit."""
    weights = 7e-8 * (1 + 0.01 * rng.normal(size=shape))
    weights[..., 0] = 1
    return weights.astype(np.float32)


def cases():
    for kind, make in {"uniform": uniform, "tenths": tenths, "peaked": peaked}.items():
        yield f"sum of 4,000, {kind}", lambda x: x.sum(), [make(4000)]
        yield f"sum of 10M, {kind}", lambda x: x.sum(), [make(10_000_000)]
        yield f"row sums, {kind}", lambda x: x.sum(1), [make(64, 5000)]
        yield f"column sums, {kind}", lambda x: x.sum(0), [make(200, 3000).T.copy()]
        yield f"dot, {kind}", lambda x, y: x @ y, [make(100_000), 1 + uniform(100_000) / 100]
        for m, k, n in (256, 1500, 64), (512, 512, 512), (1, 4096, 512), (512, 4096, 1):
            operands = [make(m, k), 1 + uniform(k, n) / 100]
            yield f"{m}x{k} @ {k}x{n}, {kind}", lambda x, y: x @ y, operands


def seconds(function, args):
    times = []
    for _ in range(60):
        start = time.perf_counter()
        function(*args)
        times.append(time.perf_counter() - start)
    return min(times)


def error(found, exact):
    return np.abs(np.asarray(found) - exact).max() / np.abs(exact).max()


def main():
    print(f"{'':34}{'loopgrad':>10}{'NumPy':>10}{'PyTorch':>10}{'time, µs':>10}")
    for name, function, args in cases():
        exact, compiled = function(*(x.astype(np.float64) for x in args)), lg.jit(function)
        found = compiled(*args), function(*args), function(*map(torch.from_numpy, args))
        errors = "".join(f"{error(each, exact):10.1e}" for each in found)
        print(f"{name:34}{errors}{1e6 * seconds(compiled, args):10.1f}")


if __name__ == "__main__":
    main()
