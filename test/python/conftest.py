import pytest


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """No test reads or writes the user's compile cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOOPGRAD_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
