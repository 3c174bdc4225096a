"""Derivatives of complex programs, against JAX's."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.complex_cases import complex_normal
from helpers.oracle import assert_same, normal

Z, W, X = complex_normal(3), complex_normal(3, seed=1), normal(3)
A = complex_normal(3, 3) / 5


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with jax.enable_x64():
        yield jax


def assert_as_jax(jax, found, expected):
    ours, theirs = jax.tree.leaves(found), jax.tree.leaves(expected)
    assert [np.asarray(x).dtype for x in ours] == [x.dtype for x in theirs]
    assert_same(ours, [np.asarray(x) for x in theirs], strict=False, rtol=1e-9)


def holomorphic(z):
    for _ in range(3):
        z = A @ z + z * z / (z + 3j)
    return z


def mixed(z, x):
    return holomorphic(z * x).conj() * z.real, (z.imag * x).sum()


def loss(z, x):
    return (abs(mixed(z, x)[0]) ** 2).sum()


def test_the_gradient_of_a_squared_size_is_twice_the_conjugate():
    gradient = lg.grad(lambda z: abs(z) ** 2)
    assert (gradient(3 + 4j), gradient(0j)) == (pytest.approx(6 - 8j), 0)
    assert type(gradient(3 + 4j)) is complex


@pytest.mark.slow
def test_first_derivatives(jax):
    def derivatives(api):
        return lambda: (
            api.grad(loss, (0, 1))(Z, X),
            api.jvp(mixed, (Z, X), (W, X)),
            api.vjp(mixed, Z, X)[1]((W, 2.0)),
            api.grad(lambda z: holomorphic(z).sum(), holomorphic=True)(Z),
        )

    expected = jax.jit(derivatives(jax))()
    assert_as_jax(jax, lg.jit(derivatives(lg))(), expected)
    assert_as_jax(jax, lg.vjp(mixed, Z, X)[1]((W, 2.0)), expected[2])
    assert_as_jax(jax, lg.grad(loss, (0, 1), memory="2KiB")(Z, X), expected[0])


@pytest.mark.slow
def test_matrices_of_derivatives(jax):
    def step(z):
        return A @ z * z

    def ours():
        return [
            [
                lg.jacobian(step, holomorphic=True, mode=mode)(Z),
                lg.jacobian(lambda z: abs(step(z)), mode=mode)(Z),
                lg.jacobian(lambda x: step(x * 1j), mode=mode)(X),
            ]
            for mode in ("forward", "reverse")
        ], lg.hessian(step, holomorphic=True)(Z)

    def theirs():
        first = [
            jax.jacfwd(step, holomorphic=True)(Z),
            jax.jacrev(lambda z: abs(step(z)))(Z),
            jax.jacfwd(lambda x: step(x * 1j))(X),
        ]
        return [first, first], jax.hessian(step, holomorphic=True)(Z)

    assert_as_jax(jax, lg.jit(ours)(), jax.jit(theirs)())


@pytest.mark.slow
def test_vmap():
    def one(z, w):
        return z.sum() * w, w * 2, abs(z), lg.grad(lambda u: abs(u * z[0]) ** 2)(z[1])

    found = lg.vmap(one, (1, None), (1, None, 0, 0))(A, W)
    expected = np.outer(W, A.sum(0)), W * 2, abs(A).T, 2 * abs(A[0]) ** 2 * A[1].conj()
    assert_same(found, expected)


@pytest.mark.slow
def test_taylor():
    z = np.complex128(0.3 + 0.4j)
    found = lg.taylor(lambda z: np.exp(2j * z), z, 4)
    np.testing.assert_allclose(found, [(2j) ** k * np.exp(2j * z) for k in range(5)])


@lg.custom_vjp
def cube(z, x):
    return z**3 * x


cube.defvjp(
    lambda z, x: (cube(z, x), (z, x)),
    lambda saved, g: (g * 3 * saved[0] ** 2 * saved[1], (g * saved[0] ** 3).real),
)


@lg.custom_jvp
def twist(z):
    return np.exp(1j * z)


twist.defjvps(lambda t, y, z: 1j * y * t)


@pytest.mark.slow
def test_custom_rules_use_the_same_convention():
    lg.check_grad(lambda z, x: cube(twist(z), x), Z, X, modes="reverse")

    @lg.custom_vjp
    def wrong(z):
        return z * z

    wrong.defvjp(lambda z: (z * z, z), lambda z, g: (g * 2 * z.conj(),))
    with pytest.raises(AssertionError, match="by argument 0"):
        lg.check_grad(wrong, Z)


def iterate(matvec, b):
    x = b
    for _ in range(80):
        x = x + b - matvec(x)
    return x


def by_fixed_point(z):
    return lg.fixed_point(lambda x: W - (A + A.T) / 2 @ (x * z[0]), np.zeros(3))


def by_linear_solve(z):
    return lg.custom_linear_solve(
        lambda x: x + (A + A.T) / 2 @ (x * z[0]), W, iterate, symmetric=True
    )


def by_transposed_solve(z):
    return lg.custom_linear_solve(lambda x: x + (A + A.T) / 2 @ (x * z[0]), W, iterate, iterate)


def by_root(z):
    def residual(x):
        return x + (A + A.T) / 2 @ (x * z[0]) - W

    return lg.custom_root(residual, W, lambda f, x: iterate(lambda u: f(u) + W, x), iterate)


@pytest.mark.slow
@pytest.mark.parametrize("solve", [by_fixed_point, by_linear_solve, by_transposed_solve, by_root])
def test_solvers(solve):
    z, half = np.array([0.6 - 0.5j]), (A + A.T) / 2
    inverse = np.linalg.inv(np.eye(3) + half * z)
    value, gradient = lg.value_and_grad(lambda z: (Z @ solve(z)).real)(z)
    np.testing.assert_allclose(solve(z), inverse @ W)
    np.testing.assert_allclose(value, (Z @ inverse @ W).real)
    np.testing.assert_allclose(gradient, [-Z @ inverse @ half @ inverse @ W])


@pytest.mark.parametrize(
    ("derivative", "x", "match"),
    [
        (lg.grad(lambda z: z * z), 1j, "returns a real scalar, not a complex one"),
        (lg.grad(lambda z: abs(z), holomorphic=True), 1j, "results must be complex"),
        (lg.grad(lambda x: x * 1j, holomorphic=True), 1.0, "differentiate by must be complex"),
        (lg.jacobian(lambda z: z.conj()), Z, "only if it is holomorphic"),
    ],
)
def test_refusals(derivative, x, match):
    with pytest.raises(lg.CompileError, match=match):
        derivative(x)
