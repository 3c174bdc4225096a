"""`lg.to_torch`, against PyTorch's own checks and its derivatives of the same formula."""

import pickle

import numpy as np
import pytest
import torch

import loopgrad as lg


def settle(x, params, steps=3):
    """It writes to its argument, and gives a tree with an integer in it."""
    for _ in range(steps):
        x[:] = np.tanh(params["w"] * x + params["b"])
    return {"state": x, "total": (np.sum(x * x), np.argmax(x))}


def reference(x, w, b):
    for _ in range(3):
        x = torch.tanh(w * x + b)
    return x, torch.sum(x * x)


SETTLE = lg.to_torch(settle)


def ours(x, w, b):
    found = SETTLE(x, {"w": w, "b": b})
    return found["state"], found["total"][0]


def inputs(dtype=torch.float64):
    values = [0.1, -0.4, 0.9], [1.5, 0.5, -1.0], 0.2
    return tuple(torch.tensor(x, dtype=dtype, requires_grad=True) for x in values)


def test_trees_pass_and_arguments_stay():
    x, w, b = inputs(torch.float32)
    found = SETTLE(x, {"w": w, "b": 0.2}, steps=3)
    torch.testing.assert_close((found["state"], found["total"][0]), reference(x, w, b))
    assert found["total"][1] == found["state"].argmax()
    assert torch.equal(x, inputs(torch.float32)[0])


@pytest.mark.slow
def test_gradcheck_to_second_order():
    assert torch.autograd.gradcheck(ours, inputs(), check_forward_ad=True, check_batched_grad=False)
    assert torch.autograd.gradgradcheck(ours, inputs(), check_fwd_over_rev=True)


@pytest.mark.slow
def test_function_transforms():
    x, w, b = (each.detach() for each in inputs())
    for transform, args in [
        (lambda f: torch.func.hessian(lambda x: f(x, w, b)[1]), (x,)),
        (lambda f: torch.func.vmap(f, (1, None, 0)), (torch.stack([x, 2 * x], 1), w, w[:2])),
    ]:
        torch.testing.assert_close(transform(ours)(*args), transform(reference)(*args))


@pytest.mark.slow
@pytest.mark.usefixtures("fresh_dynamo")
def test_one_graph_under_torch_compile():
    def loss(x, w, b):
        state, total = ours(2 * x, w, b)
        return total + state[0]

    compiled, args = torch.compile(loss, backend="aot_eager", fullgraph=True), inputs()
    torch.testing.assert_close(compiled(*args), loss(*args))
    torch.testing.assert_close(*(torch.autograd.grad(f(*args), args) for f in (compiled, loss)))


def test_a_result_whose_shape_depends_on_the_data():
    x = inputs()[0]
    lg.to_torch(lambda x: x[x > 0] ** 2, memory="1MiB")(x).sum().backward()
    torch.testing.assert_close(x.grad, 2 * x.detach().clamp(min=0))


def test_complex_gradients_follow_pytorch():
    z = torch.tensor([1 + 2j, 0.5 - 1j], dtype=torch.complex128, requires_grad=True)
    assert torch.autograd.gradcheck(lg.to_torch(lambda z: z * np.abs(z)), z, check_forward_ad=True)


def test_a_wrapper_pickles():
    copy, x = pickle.loads(pickle.dumps(lg.to_torch(np.sin))), torch.zeros(2, requires_grad=True)
    copy(x).sum().backward()
    assert x.grad.tolist() == [1, 1]
