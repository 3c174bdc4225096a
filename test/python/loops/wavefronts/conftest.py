import pytest

from loopgrad.loops.wavefronts import costs, diagonals, strips


@pytest.fixture
def skewed(monkeypatch, empty_store):
    """The nests that have been skewed."""
    found, emit = [], strips.emit
    monkeypatch.setattr(strips, "emit", lambda domain: found.append(domain.lanes) or emit(domain))
    return found


@pytest.fixture
def forced(monkeypatch, skewed):
    """The same, where every wavefront gets strips of eight rows, and blocks of a few steps."""
    monkeypatch.setattr(diagonals, "_BLOCK", 12)
    monkeypatch.setattr(costs, "estimate", lambda *_: costs.Costs(rows=8, cell=1e5, step=1))
    return skewed
