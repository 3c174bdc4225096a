"""The CUDA dependencies that source code can have, and what to write instead of each."""

from __future__ import annotations

import re
from typing import NamedTuple


class Dependency(NamedTuple):
    kind: str
    replacement: str


def _cuda(replacement: str) -> Dependency:
    return Dependency("torch.cuda", replacement)


_NCCL = Dependency("NCCL", 'The backend "gloo", or the collectives of the new chip\'s vendor')
_CUDNN = Dependency(
    "cuDNN", "Remove it: loopgrad generates convolutions, and `--tune` picks their plans"
)
_DEVICE = Dependency(
    "CUDA device", 'A device that is configured; pass loopgrad `options={"target": ...}`'
)
_OWN_KERNELS = "The same in PyTorch's operators, or a kernel given to `lg.replace_operator`"

KERNEL_FILE = Dependency("CUDA source", _OWN_KERNELS)
ATTRIBUTES = {
    "cuda": Dependency(".cuda()", "`.to(device)`, with a device that is configured"),
    "is_cuda": Dependency("is_cuda", "`x.device.type == device.type`, or no test at all"),
}

_NAMES = {
    r"torch\.cuda\.nccl|torch\.distributed\..*(?i:nccl)": _NCCL,
    r"torch\.(backends\.)?cudnn": _CUDNN,
    r"torch\.cuda\.amp": _cuda(
        "`torch.autocast(device.type)` and `torch.amp.GradScaler(device.type)`"
    ),
    r"torch\.cuda\.(is_available|device_count|synchronize|empty_cache|(max_)?memory_\w+)$": _cuda(
        "The function of the same name in `torch.accelerator`"
    ),
    r"torch\.cuda\.(set_|current_)?device$": _cuda(
        "`torch.accelerator.set_device_index` and its relatives"
    ),
    r"torch\.cuda\.(manual_)?seed": _cuda("`torch.manual_seed`, which seeds every device"),
    r"torch\.cuda\.(Stream|Event|stream|current_stream)": _cuda("`torch.Stream` and `torch.Event`"),
    r"torch\.cuda\.(CUDAGraph|graph|make_graphed)": _cuda(
        "Remove it: a compiled region is already one call"
    ),
    r"torch\.cuda\.\w+Tensor": _cuda("`torch.tensor(..., dtype=..., device=device)`"),
    r"torch\.cuda\b": _cuda("`torch.accelerator`, or code that takes its device as a setting"),
    r"torch\.(backends|version)\.cuda": _cuda("Remove it, or test the device first"),
    r"torch\.utils\.cpp_extension\.CUDA": KERNEL_FILE,
}
_STRINGS = {
    r"(?i)(cuda:)?nccl$|NCCL_\w+$|.*cuda:nccl": _NCCL,
    r"cuda(:\d*|:\{.*|:%.*)?$|CUDA_VISIBLE_DEVICES$": _DEVICE,
    r"(?s).*__global__\s+void|\S+\.cuh?$": KERNEL_FILE,
}
_ATTENTION = "`torch.nn.functional.scaled_dot_product_attention`"
_PACKAGES = {
    "apex": "`torch.amp`, `torch.nn.LayerNorm` and `torch.optim`",
    "bitsandbytes": "Weights of 16 bits; loopgrad has no 8-bit types",
    "cupy": "NumPy under `lg.jit`",
    "cudf": "pandas",
    "cuml": "scikit-learn",
    "flash_attn": _ATTENTION,
    "flashinfer": _ATTENTION,
    "xformers": _ATTENTION,
    "tensorrt": "`loopgrad.onnx_backend`",
    "torch_tensorrt": '`torch.compile(model, backend="loopgrad")`',
    "onnxruntime_gpu": "`loopgrad.onnx_backend`",
    "transformer_engine": "The layers of `torch.nn`",
    "pynvml": "The monitoring tool of the new chip's vendor",
    "nvidia.dali": "`torch.utils.data.DataLoader`",
    **dict.fromkeys(
        ("triton", "pycuda", "numba.cuda", "cutlass", "cuda", "tinycudann"), _OWN_KERNELS
    ),
}
_PACKAGE_DEPENDENCIES = {
    name: Dependency("CUDA-only package", text) for name, text in _PACKAGES.items()
}
_TEXT = {
    r"torch\.cuda\b": _cuda("`torch.accelerator`, or code that takes its device as a setting"),
    r"\.cuda\(": ATTRIBUTES["cuda"],
    r"\bis_cuda\b": ATTRIBUTES["is_cuda"],
    r"(?i)(?<![a-z])nccl": _NCCL,
    r"(?i)(?<![a-z])cudnn": _CUDNN,
    r"CUDA_VISIBLE_DEVICES|[\"']cuda(:\d+)?[\"']|:\s*cuda(:\d+)?\s*$": _DEVICE,
    r"__global__|<cuda(_runtime)?\.h>|<cublas": KERNEL_FILE,
    **{
        rf"(?i)(^[\s-]*|[\"']|import |from |install .*){name.replace('_', '[-_]')}\b": dependency
        for name, dependency in _PACKAGE_DEPENDENCIES.items()
        if name != "cuda"
    },
}


def _first(table: dict[str, Dependency], text: str) -> Dependency | None:
    return next(
        (dependency for pattern, dependency in table.items() if re.match(pattern, text)), None
    )


def of_name(dotted: str) -> Dependency | None:
    """The dependency that a module, or a name in one, stands for."""
    packages = (
        dependency
        for name, dependency in _PACKAGE_DEPENDENCIES.items()
        if f"{dotted}.".startswith(f"{name}.")
    )
    return _first(_NAMES, dotted) or next(packages, None)


def of_string(text: str) -> Dependency | None:
    return _first(_STRINGS, text)


def in_text(line: str) -> list[Dependency]:
    """The dependencies in a line of a file that is not Python, or that does not parse."""
    return [dependency for pattern, dependency in _TEXT.items() if re.search(pattern, line[:2000])]
