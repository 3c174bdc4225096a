"""Each ATen operator that has a lowering, on PyTorch's own samples.

`make sweep` takes all the samples. Otherwise each operator gets a few that are spread out.
"""

import contextlib
import copy
import functools
import random

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import loopgrad as lg
from loopgrad.importers.runner import Runner
from loopgrad.importers.settings import Settings
from loopgrad.importers.torch import capture
from loopgrad.importers.torch.aten import LOWERINGS
from loopgrad.importers.torch.framework import TORCH
from loopgrad.importers.torch.tensors import DTYPES

pytestmark = pytest.mark.slow

_SAMPLES = {torch.float32: 3, torch.int64: 1, torch.bool: 1, torch.bfloat16: 1}
_TOLERANCES = {torch.float32: (2e-5, 2e-5), torch.bfloat16: (2e-2, 2e-2)}

# The OpInfos whose samples reach an operator, where their names differ from its own.
_REACHED_BY = {
    "_adaptive_avg_pool2d": "adaptive_avg_pool2d",
    "_adaptive_avg_pool3d": "adaptive_avg_pool3d",
    "_cdist_forward": "cdist",
    "_local_scalar_dense": "item",
    "_log_softmax": "log_softmax",
    "_native_batch_norm_legit_functional": "_native_batch_norm_legit",
    "_native_batch_norm_legit_no_training": "_native_batch_norm_legit",
    "_pdist_forward": "pdist",
    "_safe_softmax": "torch.ops.aten._safe_softmax.default",
    "_scaled_dot_product_flash_attention_for_cpu": "scaled_dot_product_attention",
    "_softmax": "softmax",
    "_to_copy": "double int bool",
    "_unsafe_view": "reshape",
    "alias": "clone",
    "convolution": "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d",
    "detach": "clone",
    "detach_copy": "clone",
    "embedding_dense": "embedding",
    "grid_sampler_3d": "grid_sample",
    "index": "__getitem__",
    "lift_fresh": "clone",
    "lift_fresh_copy": "clone",
    "linalg_vector_norm": "vector_norm",
    "max_pool2d_with_indices": "max_pool2d",
    "max_pool3d_with_indices": "max_pool3d",
    "native_group_norm": "group_norm",
    "sym_numel": "clone",
    "upsample_bilinear2d": "upsample_bilinear interpolate",
    "upsample_nearest2d": "upsample_nearest interpolate",
    **{f"{x}_pad{n}d": "pad" for x in ("reflection", "replication") for n in (1, 2, 3)},
}
# test_backend.py has these, which no OpInfo calls.
_IN_MODELS = {
    *"_assert_async.default _assert_async.msg _assert_scalar.default copy.default".split(),
    *"native_dropout.default sym_size.int".split(),
}
_ATTENTION_GRADIENT = "_scaled_dot_product_flash_attention_for_cpu_backward"
_ROUGH = (
    *("grid_sampler_2d", "grid_sampler_3d", "_native_batch_norm_legit_functional"),
    _ATTENTION_GRADIENT,
    *("grid_sampler_2d_backward", "grid_sampler_3d_backward"),
)
_UNINITIALIZED = ("empty", "empty_strided", "empty_permuted")


def _is_core(name):
    packet, _, overload = name.partition(".")
    return torch.Tag.core in getattr(getattr(torch.ops.aten, packet), overload).tags


OVERLOADS = sorted(name[5:] for name in LOWERINGS if name.startswith("aten."))


class Recorder(TorchDispatchMode):
    """Sees composite operators too, in inference mode."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        self.calls.append((op, *pytree.tree_map_only(torch.Tensor, _own, (args, kwargs))))
        with self:
            if (found := op.decompose(*args, **kwargs)) is not NotImplemented:
                return found
        return op(*args, **kwargs)


def _own(tensor):
    return tensor.detach().clone() if tensor.layout == torch.strided else tensor


@functools.cache
def _infos(names):
    from torch.testing._internal.common_methods_invocations import op_db

    return [x for x in op_db if {x.name, x.name.rpartition(".")[2]} & set(names.split())]


def _spread(items, count):
    return (
        [items[k] for k in sorted(set(np.linspace(0, len(items) - 1, count, dtype=int)))]
        if items
        else []
    )


def _samples(info, dtype, requires_grad):
    """Those of `info.sample_inputs`, which spends far longer on inspecting Python's stack."""
    samples = iter(info.sample_inputs_func(info, "cpu", dtype, requires_grad))
    while True:
        for seed in (torch.default_generator.manual_seed, random.seed, np.random.seed):
            seed(1234)
        if (sample := next(samples, None)) is None:
            return
        yield sample


def _calls(info, dtype, is_backward):
    for sample in _samples(info, dtype, is_backward):
        with contextlib.nullcontext() if is_backward else torch.inference_mode():
            with Recorder() as recorder, contextlib.suppress(RuntimeError):
                found = info.op(sample.input, *sample.args, **sample.kwargs)
                if is_backward:
                    first = pytree.tree_leaves(found)[0]
                    first.backward(torch.randn_like(first))
        yield from recorder.calls


def _adapted(op, seen, args, kwargs):
    """The arguments of a call of a relative, as `op` takes them."""
    if op._opname in (
        "alias",
        "detach",
        "detach_copy",
        "lift_fresh",
        "lift_fresh_copy",
        "sym_numel",
    ):
        return args[:1], {}
    if op is torch.ops.aten.clamp.default and seen._opname == "clamp":
        return (args[0], *(x if x is None else x.float().mean().item() for x in args[1:])), {}
    if op._opname == "_native_batch_norm_legit_no_training" and len(args) == 8:
        return (*args[:5], *args[6:]), {}
    if (
        seen._opname.strip("_") not in op._opname.replace("_unsafe_", "")
        or "backward" in op._opname != seen._opname
    ):
        return None
    wanted = op._schema.arguments
    if len(args) > len(wanted) or len(args) + len(kwargs) > len(wanted):
        return None
    numbers = [str(x.type) == "number" for x in wanted]
    return [
        x.flatten()[0].item() if is_number and torch.is_tensor(x) and x.numel() else x
        for x, is_number in zip(args, numbers, strict=False)
    ], kwargs


def _expected(op, args, kwargs):
    """PyTorch's result, in a wider type where its own rounding would exceed the tolerance."""
    found = op(*copy.deepcopy(args), **kwargs)
    if op._opname == _ATTENTION_GRADIENT:
        args, kwargs = pytree.tree_map_only(torch.Tensor, torch.Tensor.double, ([*args], kwargs))
        # It is also given the rounded results of the forward pass.
        forward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        args[4:6] = forward(*args[1:4], *args[6:], **kwargs)
        return op(*args, **kwargs)
    if op._opname in _ROUGH and args[0].dtype == torch.bfloat16:
        return op(*pytree.tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs)
    return found


def _cases(op, dtype):
    """Arguments and results. An overload that no sample reaches takes its relatives' arguments."""
    name, is_backward = op._opname.removesuffix("_backward"), op._opname.endswith("_backward")
    infos = [x for x in _infos(_REACHED_BY.get(name, name)) if x.supports_dtype(dtype, "cpu")]
    if is_backward and not dtype.is_floating_point:
        return
    calls = [call for info in infos for call in _calls(info, dtype, is_backward)]
    own = [(args, kwargs) for seen, args, kwargs in calls if seen is op]
    for args, kwargs in own or filter(None, (_adapted(op, *call) for call in calls)):
        tensors = [x for x in pytree.tree_leaves(args) if torch.is_tensor(x)]
        if kwargs.get("dtype", dtype) not in (*DTYPES, None) or any(
            x.dtype not in DTYPES or x.layout != torch.strided for x in tensors
        ):
            continue
        with contextlib.suppress(RuntimeError, TypeError, IndexError):
            yield args, kwargs, _expected(op, args, kwargs)


def _graph(op, args, kwargs):
    graph, inputs = torch.fx.Graph(), []
    mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True)

    def placeholder(tensor):
        inputs.append(tensor)
        node = graph.placeholder(f"x{len(inputs)}")
        node.meta["val"] = mode.from_tensor(tensor)
        return node

    node = graph.call_function(
        op, *pytree.tree_map_only(torch.Tensor, placeholder, (tuple(args), kwargs))
    )
    with mode, torch._dispatch.python.enable_python_dispatcher():
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda x: x.meta["val"])
        node.meta["val"] = op(*args, **kwargs)
    graph.output(node)
    found = capture.graph_of(torch.fx.GraphModule({}, graph))
    for each in found.nodes:
        each.is_free = False  # Or else PyTorch would make a view.
    return found, inputs


def _check(op, args, kwargs, expected, dtype):
    graph, inputs = _graph(op, args, kwargs)
    with lg.routes() as ran:
        found = Runner(TORCH, graph, Settings(fallback=False))(*inputs)
    assert ran.generated == {str(op): 1}
    expected = [*capture.leaves(expected)]
    if op._opname in _UNINITIALIZED:
        expected = [torch.zeros_like(x) for x in expected]
    if op._opname in ("sort", "topk") and len(expected[0].unique()) < inputs[0].numel():
        # PyTorch leaves the order of equal elements open.
        dim = _arguments(graph)[-2 if op._opname == "sort" else 2]
        found[1], expected[1] = inputs[0].gather(dim, found[1]), expected[0]
    rtol, atol = _TOLERANCES.get(dtype, (1e-6, 1e-6))
    for ours, theirs in zip(found, expected, strict=True):
        if ours is not None:
            scale = (
                theirs.nan_to_num(0, 0, 0).abs().max().item()
                if torch.is_tensor(theirs) and theirs.is_floating_point() and theirs.numel()
                else 0
            )
            torch.testing.assert_close(
                ours,
                theirs,
                rtol=rtol,
                atol=atol * max(1, scale / 8),
                equal_nan=True,
                check_dtype=op._opname not in _ROUGH,
            )


def _shown(tensor):
    return f"{tensor.dtype}{list(tensor.shape)}"


def _arguments(graph):
    return graph.nodes[0].args


@pytest.mark.timeout(600)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [x for x in OVERLOADS if x not in _IN_MODELS])
def test_an_overload(name, sample_size):
    packet, _, overload = name.partition(".")
    op, checked = getattr(getattr(torch.ops.aten, packet), overload), 0
    for dtype, count in _SAMPLES.items():
        cases = [*_cases(op, dtype)]
        for args, kwargs, expected in _spread(cases, sample_size(count, len(cases))):
            try:
                _check(op, args, kwargs, expected, dtype)
            except lg.CompileError as error:
                if not any(reason in str(error) for reason in _LIMITS):
                    raise
            except AssertionError as error:
                error.add_note(f"{pytree.tree_map_only(torch.Tensor, _shown, (args, kwargs))}")
                raise
            else:
                checked += 1
    assert checked


_LIMITS = ("it has dropout", "it averages integers", "memory outside its operand", "are fractions")


def test_the_share_of_core_aten():
    assert sum(_is_core(name) for name in OVERLOADS if name not in _IN_MODELS) >= 150


_EDGES = [0.0, -0.0, 0.5, -0.5, 1, -1, 2.5, -3, 1e-30, 90, -90, 1e30, np.inf, -np.inf, np.nan]
_WHOLE_EDGES = [1, -1, 2, -2, 7, -7, 40]


def _pointwise_overloads():
    for name in OVERLOADS:
        packet, _, overload = name.partition(".")
        op = getattr(getattr(torch.ops.aten, packet), overload)
        needed = [str(x.type) for x in op._schema.arguments if not x.has_default_value()]
        if torch.Tag.pointwise in op.tags and set(needed) == {"Tensor"} and len(needed) <= 2:
            yield pytest.param(op, len(needed), id=name)


@pytest.mark.parametrize("op, count", [*_pointwise_overloads()])
def test_the_edges_of_a_pointwise_overload(op, count):
    checked = 0
    for line in map(torch.tensor, (_EDGES, _WHOLE_EDGES)):
        args = [x.clone() for x in torch.meshgrid([line] * count, indexing="ij")]
        try:
            expected = op(*args)
        except RuntimeError:  # It does not take this type, or needs a further argument.
            continue
        if line.is_floating_point():  # PyTorch's float32 gives NaN for gelu(inf), among others.
            expected = op(*(x.double() for x in args)).to(expected.dtype)
        graph, inputs = _graph(op, args, {})
        (found,) = Runner(TORCH, graph, Settings(fallback=False))(*inputs)
        torch.testing.assert_close(found, expected, equal_nan=True)
        checked += 1
    assert checked or op._opname == "clamp"
