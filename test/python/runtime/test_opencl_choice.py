"""Which OpenCL device is taken."""

from types import SimpleNamespace

import pytest

import loopgrad as lg
from loopgrad.runtime.device import opencl

CPU, GPU = 2, 4


def device(platform, version, kind=CPU):
    return SimpleNamespace(platform=SimpleNamespace(name=platform), version=version, type=kind)


def pocl(processor):
    return device(
        "Portable Computing Language", f"OpenCL 3.0 PoCL HSTR: pthread-x86_64-{processor}"
    )


def choice(*devices):
    platforms = [SimpleNamespace(get_devices=lambda each=each: [each]) for each in devices]
    cl = SimpleNamespace(get_platforms=lambda: platforms, device_type=SimpleNamespace(GPU=GPU))
    return opencl._choose(cl)


@pytest.fixture(autouse=True)
def no_named_device(monkeypatch):
    monkeypatch.delenv("PYOPENCL_CTX", raising=False)


def test_a_gpu_comes_first():
    gpu = device("Vendor", "OpenCL 1.2", GPU)
    assert choice(pocl("znver3"), gpu) is gpu


def test_a_pocl_that_does_not_know_the_processor_is_passed_over():
    later = pocl("skylake-avx512")
    assert choice(pocl("generic"), later) is later
    with pytest.raises(lg.Error, match=r"too old for this processor: install .* pocl-opencl-icd"):
        choice(pocl("generic"))
