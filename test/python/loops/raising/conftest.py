import pytest

from loopgrad.loops.raising import raise_loops


@pytest.fixture
def outcomes(monkeypatch, tmp_path):
    """For each loop that the pass tries, None if it is raised, and else the reason."""
    monkeypatch.setenv("LOOPGRAD_CACHE_DIR", str(tmp_path))
    found, attempt = [], raise_loops._raise

    def recorded(*args):
        found.append(attempt(*args))
        return found[-1]

    monkeypatch.setattr(raise_loops, "_raise", recorded)
    return found
