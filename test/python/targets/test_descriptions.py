import dataclasses

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import check, normal
from loopgrad.support import cores
from loopgrad.targets import registry
from loopgrad.targets.cpu import host

AVX2 = registry.files()["avx2"].read_text()


def product(a, b):
    return np.maximum(a @ b, 0)


@pytest.mark.parametrize("name", registry.files_of(registry.family("cpu")))
def test_each_built_in_cpu_runs_or_says_that_it_cannot(name):
    hardware, arguments = registry.resolve(name), (normal(7, 9), normal(9, 11))
    assert hardware.name == name
    assert hardware.features.issuperset(hardware.requires)
    assert "llvm.func" in lg.jit(product, target=name).lower(*arguments).text("target")
    if hardware.runs_here():
        check(product, *arguments, target=name)
    else:
        with pytest.raises(lg.Error, match="cannot run on this machine"):
            lg.jit(product, target=name)(*arguments)


def test_a_path_is_a_target(tmp_path):
    path = tmp_path / "my machine, {2}.toml"
    path.write_text(registry.files()[registry.host().name].read_text())
    check(product, normal(3, 4), normal(4, 5), target=path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(tmp_path, encoding):
    (tmp_path / "a.toml").write_text(AVX2, encoding, newline="\r\n")
    assert registry.read(tmp_path / "a.toml") == registry.resolve("avx2")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "version 2, and this release reads version 1"),
        ("version = 1", "version = true", "version True"),
        ("version = 1", "", "no 'version'"),
        ("fma = true", "", "'fma' is missing"),
        ("fma = true", "fma = 1", "'fma' must be true or false, not 1"),
        ("fma = true", "fma = yes", "line 10"),
        ("l1_bytes", "l1_byte", "did you mean 'l1_bytes'"),
        ("= 32768", "= 32", "'l1_bytes' must be from 1024"),
        ("= 32768", '= "32K"', "must be an integer"),
        ("vector_bytes = 32", "vector_bytes = 24", "one of 16, 32, 64"),
        ("vector_registers = 16", "vector_registers = 1000000", "from 8 to 64"),
        ('"cpu"', '"fpga"', "'family' must be one of cpu"),
        ('"bmi2"', "2", "a list of strings"),
        ('"bmi2"', '"bmi9"', "does not know the feature 'bmi9'"),
        ("x86-64-v3", "pentium9", "does not know the processor 'pentium9' on x86_64"),
        ("x86-64-v3", "", "does not know the processor"),
        ("x86-64-v3", "i386", "must provide 64bit"),
        ('"x86_64"', '"aarch64"', "does not know the processor 'x86-64-v3' on aarch64"),
        ("fma = true", 'fma = true\nllvm_features = "avx"', "must start with"),
        ("fma = true", 'fma = true\nllvm_features = "-sse"', "must provide sse2"),
        ("fma = true", 'fma = true\nllvm_features = "+soft-float"', "must not enable"),
    ],
)
def test_a_bad_description_is_explained(tmp_path, capfd, old, new, message):
    path = tmp_path / "bad.toml"
    path.write_text(AVX2.replace(old, new))
    with pytest.raises(lg.Error, match=rf"bad\.toml: .*{message}"):
        lg.jit(product, target=path)(normal(2, 2), normal(2, 2))
    assert not capfd.readouterr().err


def test_what_is_not_a_description(tmp_path):
    (tmp_path / "binary").write_bytes(bytes(range(256)))
    (tmp_path / "deep").write_text("a = " + "[" * 100_000)
    for path in (tmp_path, tmp_path / "binary", tmp_path / "deep"):
        with pytest.raises(lg.Error, match="cannot use the hardware description"):
            registry.resolve(str(path))
    with pytest.raises(lg.Error, match=r'unknown target "gpu".*"avx2"'):
        registry.resolve("gpu")


@pytest.mark.skipif(not host.triple().startswith("x86_64"), reason="needs an x86 CPU")
def test_an_incomplete_requires_does_not_let_foreign_instructions_run():
    # No processor has both AMD's FMA4 and Intel's AVX-512.
    hardware = dataclasses.replace(registry.resolve("sse4"), llvm_features="+fma4,+avx512f")
    assert not hardware.runs_here()
    assert registry.host().runs_here()


@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5", "²", "100000"])
def test_a_bad_thread_count(monkeypatch, text):
    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", text)
    with pytest.raises(lg.Error, match="LOOPGRAD_NUM_THREADS must be from 1"):
        cores.thread_count()


def test_the_thread_count(monkeypatch):
    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", " 3 ")
    assert cores.thread_count() == 3
    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", "")
    assert cores.thread_count() >= 1
