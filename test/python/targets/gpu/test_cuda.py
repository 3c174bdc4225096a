"""CUDA code is assembled here. Its kernels' logic also runs, through OpenCL."""

import random
import re
import subprocess

import numpy as np
import pytest
from ml_dtypes import bfloat16

import loopgrad as lg
from helpers.devices import described
from helpers.oracle import assert_same
from helpers.suite import CASES, Case, floats
from loopgrad.ops.scalar import UFUNCS
from loopgrad.targets.gpu.lowering.ptx import toolkit


def product(a, b, bias):
    return np.tanh(a @ b + bias)


def halves(dtype, m, k, n):
    shapes = (m, k), (k, n), (n,)
    return tuple(floats(*shape, scale=k**-0.25).astype(dtype) for shape in shapes)


LARGE = {
    "large product": Case(np.matmul, (np.zeros((2048, 2048), np.float32),) * 2),
    "float64 product": Case(np.matmul, (np.zeros((1000, 1000)), np.ones((1000, 1000)))),
    "float16 product": Case(product, halves(np.float16, 2048, 100, 2048)),
    "bfloat16 product": Case(product, halves(bfloat16, 70, 50, 90)),
    "softmax": Case(lg.nn.softmax, (np.zeros((4096, 1024), np.float16),)),
}


def lowered(name, target):
    function, args, derive = (CASES | LARGE)[name]
    return lg.jit(derive(function) if derive else function, target=target).lower(*args)


def nvidia(tool, *arguments):
    done = subprocess.run([toolkit() / "bin" / tool, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.parametrize("name", CASES | LARGE)
def test_every_kernel_assembles_without_spills(tmp_path, name, sample_size):
    for chip in random.Random(name).sample(["sm_80", "sm_90"], sample_size(1, 2)):
        (path := tmp_path / "tasks.ptx").write_text(text := lowered(name, chip).text("target"))
        report = nvidia("ptxas", f"-arch={chip}", "-v", path, "-o", tmp_path / "tasks.cubin")
        assert report.count("Compiling entry function") == text.count(".entry") > 0, chip
        assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, chip


@pytest.mark.parametrize("name, kind", [("float16 product", "f16"), ("bfloat16 product", "bf16")])
def test_16_bit_products_use_tensor_cores(name, kind):
    assert f"mma.sync.aligned.m16n8k16.row.col.f32.{kind}.{kind}.f32" in lowered(
        name, "sm_80"
    ).text("target")


def test_loads_are_vectors_and_nothing_is_fused_by_chance():
    text = (
        lg.jit(lambda x, y: x * y + 1, target="sm_90")
        .lower(floats(1 << 20), floats(1 << 20))
        .text("target")
    )
    assert (
        re.search(r"ld\.global(\.nc)?\.v(4\..32|2\.b64)", text)
        and "mul.rn.f32" in text
        and "fma" not in text
    )


def test_square_roots_are_rounded_correctly_and_fractions_can_be_cut():
    compiled = lg.jit(lambda x: (np.sqrt(x), np.trunc(x), np.modf(x)), target="sm_80")
    text = compiled.lower(floats(100)).text("target")
    assert "sqrt.rn.f32" in text and "approx" not in text and "cvt.rzi.f32.f32" in text


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32, np.float64])
def test_every_ufunc_compiles(dtype):
    x = np.ones(100, dtype)
    ufuncs = [getattr(np, name) for name in UFUNCS if hasattr(np, name)]
    taken = [f for f in ufuncs if f"{x.dtype.char * f.nin}->" in " ".join(f.types)]
    compiled = lg.jit(lambda *args: [f(*args[: f.nin]) for f in taken], target="sm_80")
    assert len(taken) > 20 and ".entry" in compiled.lower(x, x + 1).text("target")


def test_all_64_bits_of_a_shift_s_count_are_tested():
    compiled = lg.jit(np.left_shift, target="sm_80")
    text = compiled.lower(*np.ones((2, 128), np.int64)).text("target")
    assert re.search(r"setp\.\w+\.u64\s.*, 6[34];", text)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_the_fragments_of_tensor_cores_give_the_product(tmp_path, dtype):
    target, args = (
        described(tmp_path, "opencl-generic", tensor_cores=True),
        halves(dtype, 45, 70, 38),
    )
    compiled = lg.jit(product, target=target)
    assert "  MMA(" in compiled.lower(*args).text("target")
    expected = product(*(x.astype(np.float32) for x in args))
    assert_same(compiled(*args).astype(np.float32), expected, rtol=4e-3)


@pytest.mark.parametrize(
    "name",
    [
        "functions",
        "integers",
        "scatters",
        "layer norm",
        "layer",
        "flight",
        "float16 product",
        "bfloat16 product",
    ],
)
def test_nvcc_takes_the_cuda_source(tmp_path, name):
    (path := tmp_path / "tasks.cu").write_text(lowered(name, "sm_80").source("cuda"))
    nvidia("nvcc", "-arch=sm_80", "-ptx", "-w", path, "-o", tmp_path / "tasks.ptx")
    assert ".entry task0" in (tmp_path / "tasks.ptx").read_text()


def test_hip_source_has_nothing_of_nvidia_s():
    text = lowered("float16 product", "sm_80").source("hip")
    assert "hip/hip_runtime.h" in text and "__global__" in text and "asm" not in text


def test_only_a_gpu_has_source():
    with pytest.raises(lg.Error, match="only a GPU's kernels"):
        lowered("product", "npu").source("cuda")
    with pytest.raises(ValueError, match="one of opencl, cuda, hip, not 'metal'"):
        lowered("product", "cuda").source("metal")
