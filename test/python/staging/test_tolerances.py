"""The solvers' formulas, on NumPy's values. The tests of autodiff.solvers run them compiled."""

import numpy as np
import pytest

from loopgrad.staging import tolerances

F32, F64, I64 = map(np.dtype, ("float32", "float64", "int64"))


def test_the_coarsest_float_type_decides():
    assert tolerances.epsilon([F64, F32, I64]) == np.finfo(F32).eps
    assert tolerances.epsilon([I64]) == np.finfo(F64).eps
    assert tolerances.default_solve_tol([F64]) == 1e-12
    assert tolerances.default_solve_tol([F64, F32]) == 1e-6


@pytest.mark.parametrize(
    ("largest", "dtype", "expected"),
    [(5.0, F64, 0.25), (6.0, F64, 0.125), (1e-300, F32, 2.0**126), (1e300, F32, 2.0**-126)],
)
def test_a_scaling_is_the_nearest_power_of_two_that_the_type_holds(largest, dtype, expected):
    assert tolerances.scaling(largest, 1.0, [dtype]) == expected


def test_a_solution_of_the_untransposed_system_is_noticed():
    matrix, right = np.array([[2.0, 0.01], [0.0, 3.0]]), np.ones(2)

    def misses(v):
        return tolerances.misses_transpose([right], [matrix.T @ v], [matrix @ v])

    assert not misses(np.linalg.solve(matrix.T, right))
    assert misses(np.linalg.solve(matrix, right)) and misses(np.zeros(2))


def test_nesting_is_compared_by_keys():
    assert tolerances.is_nested_alike({"a": 1, "b": (2, None)}, {"b": [3, None], "a": 4})
    assert not tolerances.is_nested_alike((1, 2), (1, (2,)))
    assert not tolerances.is_nested_alike((1, 2), (1, None))
