"""`lg.to_jax`, against JAX's derivatives of the same formula."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import loopgrad as lg


def settle(x, params, steps=3):
    for _ in range(steps):
        x[:] = np.tanh(params["w"] * x + params["b"])
    return {"total": np.sum(x * x), "largest": np.argmax(x)}


def reference(x, params):
    for _ in range(3):
        x = jnp.tanh(params["w"] * x + params["b"])
    return {"total": jnp.sum(x * x), "largest": jnp.argmax(x)}


def inputs():
    return jnp.array([0.1, -0.4, 0.9]), {"w": jnp.array([1.5, 0.5, -1.0]), "b": jnp.array(0.2)}


def total(function):
    return lambda x, params: function(x, params)["total"]


def batched(function):
    return lambda x, p: jax.vmap(function, (1, None))(jnp.stack([x, 2 * x], 1), p)


def transposed_twice(function):
    def slope(x, params):
        push = jax.jit(lambda v: jax.jvp(lambda x: total(function)(x, params), (x,), (v,))[1])
        return jax.linear_transpose(lambda v: jax.vmap(push)(v), jnp.eye(3))(x)

    return slope


TRANSFORMS = {
    "call": lambda f: f,
    "jit of grad": lambda f: jax.jit(jax.value_and_grad(total(f), (0, 1))),
    "vmap": pytest.param(batched, marks=pytest.mark.slow),
    "hessian": pytest.param(lambda f: jax.jit(jax.hessian(total(f))), marks=pytest.mark.slow),
    "reverse twice": pytest.param(lambda f: jax.jacrev(jax.grad(total(f))), marks=pytest.mark.slow),
    "transposed batch": pytest.param(transposed_twice, marks=pytest.mark.slow),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_a_transformation(transform):
    found, expected = (transform(f)(*inputs()) for f in (lg.to_jax(settle), reference))
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)


def test_a_reverse_mode_rule_and_64_bits():
    function = lg.to_jax(lambda x: lg.clip_gradient(x, norm=1.0) * 5 + x * 1e-12)
    with jax.enable_x64():
        assert jax.jit(jax.grad(function))(2.0) == 1 + 1e-12


def test_jit_refuses_a_shape_that_depends_on_the_data():
    with pytest.raises(lg.CompileError, match="depends on the data"):
        jax.jit(lg.to_jax(lambda x: x[x > 0]))(inputs()[0])


def test_a_derivative_refuses_a_generator_from_outside():
    rng = np.random.default_rng(0)
    with pytest.raises(lg.CompileError, match="pass a seed"):
        jax.jvp(lg.to_jax(lambda x: x * rng.normal()), (1.0,), (1.0,))


def test_a_wrapper_pickles():
    copy = pickle.loads(pickle.dumps(lg.to_jax(np.sin, memory="1MiB")))
    assert jax.jit(jax.grad(copy))(0.0) == 1
