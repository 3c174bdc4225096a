"""The runtime stands without the compiler."""

import sys

import pytest

from helpers.processes import run, script


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/maps")
def test_loading_the_runtime_loads_neither_mlir_nor_llvm(tmp_path):
    code = """
        import loopgrad.runtime._native, loopgrad.runtime._simulator

        print(*{os.path.basename(line.split()[-1]) for line in open("/proc/self/maps")})
    """
    libraries = run(script(tmp_path, code))
    assert any(name.startswith("_native.") for name in libraries)
    assert not [name for name in libraries if "mlir" in name.lower() or "llvm" in name.lower()]
