import pytest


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
