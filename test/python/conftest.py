import gc
import os

import pytest

pytest_plugins = ["helpers.tiers", "pytester"]

# The oracles compute on small arrays, and their idle threads would spin on the other workers'
# cores. OMP_NUM_THREADS is left alone, because it would also limit loopgrad's own threads.
os.environ |= {"OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OMP_WAIT_POLICY": "passive"}


def pytest_collection_finish():
    """Keep the garbage collector from walking PyTorch's million objects again and again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """No test reads or writes the user's compile cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOOPGRAD_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def empty_store(tmp_path, monkeypatch):
    """A cache folder, and so a tuning store, for this test alone."""
    monkeypatch.setenv("LOOPGRAD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", "2")
    return tmp_path / "cache" / "tuning.sqlite"


def pytest_addoption(parser):
    parser.addoption("--target", help='run what the tests compile for "cpu" on this target')
    parser.addoption("--dynamic", action="store_true", help="compile as if with dynamic=True")


@pytest.fixture(autouse=True)
def fresh_families(request, monkeypatch):
    """The shapes of one test do not make a function's extents symbolic in the next."""
    from loopgrad.driver import compiled, specialization

    specialization._shared_family.cache_clear()
    if request.config.getoption("--dynamic"):
        declared = compiled.declared
        monkeypatch.setattr(
            compiled, "declared", lambda program, x: declared(program, True if x is None else x)
        )


@pytest.fixture(autouse=True, scope="session")
def chosen_target(request):
    from loopgrad.driver import compiler

    chosen, runnable = request.config.getoption("--target"), compiler.runnable
    with pytest.MonkeyPatch.context() as patch:
        if chosen:
            patch.setattr(compiler, "runnable", lambda x: runnable(chosen if x == "cpu" else x))
        yield


@pytest.fixture(params=["opencl", "npu", "cuda"])
def accelerator(request):
    """PoCL and the simulator are always there."""
    from loopgrad.targets import registry

    if request.param == "cuda" and not registry.resolve("cuda").runs_here():
        pytest.skip("this machine has no NVIDIA GPU")
    return request.param


@pytest.fixture
def fresh_dynamo():
    import torch

    torch._dynamo.reset()
    torch.manual_seed(0)
