"""Compiled functions pickle, and run in other processes."""

import copy
import pickle

import cloudpickle
import numpy as np
import pytest

import loopgrad as lg
from helpers import processes


def cube(x: "float") -> float:
    return x * x * x


@lg.jit
def square(x):
    return x * x


@lg.custom_vjp
def doubled_slope(x):
    return x


def _forward(x):
    return x, None


def _backward(_, cotangent):
    return (2 * cotangent,)


doubled_slope.defvjp(_forward, _backward)


class Spring:
    def __init__(self, stiffness):
        self.stiffness = stiffness
        self.force = lg.grad(self.energy)

    @lg.jit
    def energy(self, x):
        return 0.5 * self.stiffness * x * x


CASES = {
    "jit": (lg.jit(cube), 27.0),
    "decorated": (square, 9.0),
    "second derivative": (lg.grad(lg.grad(cube), memory="1MiB"), 18.0),
    "derivative of decorated": (lg.grad(square), 6.0),
    "custom rule": (lg.grad(doubled_slope), 2.0),
    "checkpoint": (lg.grad(lg.checkpoint(cube)), 27.0),
    "method": (Spring(2.0).energy, 9.0),
    "attribute that refers to its owner": (Spring(2.0).force, 6.0),
}


@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps])
@pytest.mark.parametrize("name", CASES)
def test_a_function_pickles_before_and_after_a_call(name, dumps):
    function, expected = CASES[name]
    for _ in range(2):
        assert pickle.loads(dumps(function))(3.0) == expected
        assert function(3.0) == expected


def test_a_decorated_function_goes_by_its_name():
    assert pickle.loads(pickle.dumps(square)) is square


def test_a_copy_keeps_its_name_and_target():
    made = pickle.loads(pickle.dumps(lg.vmap(cube, target="avx2")))
    assert made.__name__ == "cube"
    assert made.lower(np.ones(3)).pipeline() == (
        lg.vmap(cube, target="avx2").lower(np.ones(3)).pipeline()
    )


def test_a_deep_copy_of_an_object_reads_its_own_attributes():
    spring = Spring(2.0)
    assert spring.force(3.0) == 6.0
    other = copy.deepcopy(spring)
    other.stiffness = 4.0
    assert (other.force(3.0), spring.force(3.0)) == (12.0, 6.0)


def test_only_cloudpickle_takes_a_lambda():
    compiled = lg.grad(lambda x: x * x)
    with pytest.raises((pickle.PicklingError, AttributeError), match="lambda"):
        pickle.dumps(compiled)
    assert pickle.loads(cloudpickle.dumps(compiled))(3.0) == 6.0


WORKERS = """
import concurrent.futures, multiprocessing
import joblib

@lg.jit
def power(x, n=3):
    return x if n == 1 else x * power(x, n - 1)

@lg.jit
def large(x):
    return np.sum(np.sin(np.arange(1_000_000) * 0.0) + x) / 1e6

if __name__ == "__main__":
    slope = lg.grad(power)
    print(power(2.0), large(1.0))  # The parent has compiled, and its threads have started.
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(*pool.map(power, [3.0]), *pool.map(slope, [3.0]), *pool.map(large, [2.0]))
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(*pool.map(power, [3.0]), *pool.map(slope, [3.0]))
    print(*joblib.Parallel(2)(joblib.delayed(f)(3.0) for f in (power, slope)))
"""


@pytest.mark.slow
def test_a_scripts_functions_run_in_workers(tmp_path):
    words = processes.run(processes.script(tmp_path, WORKERS))
    assert [*map(float, words)] == [8, 1, 27, 27, 2, 27, 27, 27, 27]
