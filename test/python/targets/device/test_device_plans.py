"""Any plan of a kernel's space gives its result."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same
from helpers.suite import floats
from loopgrad.store import queries
from loopgrad.targets import registry
from loopgrad.targets.device.space import DeviceSpace

KERNELS = {
    "product": (lambda a, b, c: np.abs(a @ b + c), [(37, 70), (70, 52), (52,)]),
    "batches": (lambda a, b: np.einsum("bki,bjk->bij", a, b), [(3, 45, 24), (3, 19, 45)]),
    "rows": (lambda x, y: (np.sum(x * y, axis=1), np.max(x, axis=1)), [(21, 1100), (1100,)]),
    "columns": (lambda x: np.sum(x * x, axis=(0, 1)), [(7, 33, 44)]),
    "turned": (lambda x, y: x[::-1] + y.T * np.arange(36, dtype=x.dtype), [(70, 36), (36, 70)]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("target, count", [("opencl", 4), ("npu", 12)])
def test_drawn_plans(empty_store, name, target, count):
    function, shapes = KERNELS[name]
    args = [floats(*shape, seed=k) for k, shape in enumerate(shapes)]
    compiled = lg.jit(function, target=target)
    for kernel in lg.kernels(compiled, *args):
        machine, shape, _ = kernel._context
        space = DeviceSpace(shape, registry.resolve(target))
        plans = space.plans(space.decode(space.sample(np.random.default_rng(0), count)))
        assert len(plans) == count
        for plan in plans:
            queries.set_plans(machine, {kernel.key: (plan, 1.0)}, pinned=True)
            assert_same(compiled(*args), function(*args))


@pytest.mark.parametrize(
    "target, fields, problem",
    [
        ("opencl", {"tiles": [0, 16, 16]}, "every dimension has a tile|distinct, tiled"),
        ("opencl", {"tiles": [512, 512, 8]}, "a block can have 256"),
        ("opencl", {"lanes": 32}, "tensor cores"),
        ("npu", {"tiles": [24, 16, 16]}, "multiples of 16"),
        ("npu", {"tiles": [256, 256, 64]}, "262,144 bytes of l0c"),
    ],
)
def test_a_plan_that_does_not_fit_is_refused(empty_store, target, fields, problem):
    (kernel,) = lg.kernels(np.matmul, floats(256, 256), floats(256, 256), target=target)
    with pytest.raises(ValueError, match=problem):
        lg.pin(kernel, **({"unroll": [1, 1, 1]} | fields))
