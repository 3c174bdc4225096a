"""Where PyTorch's kernels do more than their formulas say."""

import itertools

import pytest
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.nn.functional import interpolate

from helpers.torch_checks import assert_close, compiled
from loopgrad import torch_backend
from loopgrad.importers.torch import interpolation

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fresh_dynamo")]


def assert_within_ulps(found, expected, ulps):
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=ulps * 2.0**-23, atol=0, equal_nan=True)


@pytest.mark.parametrize("target", ["cpu", "npu"])
def test_long_running_sums(target):
    def f(x):
        return x.cumsum(0), x.t().cumsum(-1)

    x = torch.full((20_000, 2), 0.1)
    x[-9, 1] = torch.inf
    assert_within_ulps(compiled(f, target=target)(x), f(x), 2)


def test_running_products_keep_their_range_and_digits():
    def f(x, y):
        return x.cumprod(0), y.cumprod(0)

    args = (
        torch.full((50_000,), 1.0001),
        torch.tensor([1e-30, 1e-30, 1e30, 1e30, 1e30, 1e20, 1e-20]),
    )
    assert_within_ulps(compiled(f)(*args), f(*args), 1)


@pytest.mark.parametrize(("target", "ulps"), [("cpu", 1), ("npu", 8)])
def test_deviations_of_tiny_huge_and_offset_numbers(target, ulps):
    def f(x):
        return x.std(1), x.var(1, correction=0), torch.std_mean(x, 1, keepdim=True)[0]

    x = torch.randn(4, 300) * torch.tensor([[1e-28], [1e28], [3], [0]])
    x[2:] += 1e7
    assert_within_ulps(compiled(f, target=target)(x), f(x), ulps)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("rank", "linear"), [(1, "linear"), (2, "bilinear"), (3, "trilinear")])
def test_the_rules_of_interpolation_match_each_kernel(rank, linear, dtype):
    layouts = {
        torch.contiguous_format,
        {2: torch.channels_last, 3: torch.channels_last_3d}.get(rank),
    }
    sizes = [{"scale_factor": x} for x in (0.7, 1.01, 1.1, 2.01, 5 / 3)] + [{"size": 22}]
    for width, layout, mode, size in itertools.product(
        (6, 90 if rank < 3 else 14),
        filter(None, layouts),
        ("nearest", "nearest-exact", linear),
        sizes,
    ):
        x = torch.randn(1, 4, *[width] * rank, dtype=dtype).contiguous(memory_format=layout)
        with interpolation.as_in_eager_mode(), enable_python_dispatcher():
            found = interpolate(x, mode=mode, **size)
        assert_close(found, interpolate(x, mode=mode, **size), 1e-4)


class Resize(torch.nn.Module):
    def forward(self, x):
        modes = "nearest", "bilinear"
        return [interpolate(x, scale_factor=(1.1, 2.1), mode=mode) for mode in modes]


def test_a_scale_that_leaves_the_size_or_doubles_it():
    x, seen = torch.randn(1, 2, 7, 6, requires_grad=True), []
    for run in (compiled(Resize()), Resize()):
        found = run(x)
        seen.append((found, torch.autograd.grad(sum(y.sin().sum() for y in found), x)))
    assert_close(*seen)
    assert_close(torch_backend.load(torch.export.export(Resize(), (x,)))(x), seen[1][0])


@torch.inference_mode()
def test_fractional_scales_with_open_extents():
    run = torch.compile(Resize(), backend="loopgrad", dynamic=True, options={"fallback": False})
    for shape in ((23, 31), (27, 12), (7, 6)):
        assert_close(run(x := torch.randn(1, 2, *shape)), Resize()(x))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("how", ["compile", "export"])
def test_images_of_bytes_are_resized_as_in_eager_mode(how):
    class Bytes(torch.nn.Module):
        def forward(self, x):
            modes = "nearest", "bilinear", "bicubic"
            return [interpolate(x, scale_factor=(1.1, 1.7), mode=mode) for mode in modes]

    x = torch.randint(256, (1, 3, 8, 12), dtype=torch.uint8)
    if how == "export":
        run = torch_backend.load(torch.export.export(Bytes(), (x,)))
    else:
        run = compiled(Bytes(), fallback=True)
    assert_close(run(x), Bytes()(x))
