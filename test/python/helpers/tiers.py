"""The pytest plug-in that divides the tests into tiers, and samples the long sweeps.

docs/testing.md has the rules. Each choice here depends only on the names of tests, so it is the
same on every machine and in every worker of pytest-xdist.
"""

import collections
import hashlib

import pytest

QUICK_CASES = 2
"""How many cases of one parametrized test the quick tier takes."""


def pytest_addoption(parser):
    group = parser.getgroup("loopgrad")
    group.addoption("--tier", choices=["quick", "rest"], help="run only this tier")
    group.addoption("--sweep", action="store_true", help="run only the sweeps, at their full size")
    group.addoption("--one-in", type=int, metavar="N", help="run a seeded sample of one test in N")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes seconds, so it is not in the quick tier")


@pytest.fixture
def sample_size(request):
    """`sample_size(usual, full)` is `full` under `--sweep`. A test that uses it is a sweep."""
    return lambda usual, full: full if request.config.getoption("--sweep") else usual


def _rank(item):
    """A random number that stays the same when other tests come and go, or a file moves."""
    return int.from_bytes(hashlib.sha256(f"{item.path.name} {item.name}".encode()).digest())


def _quick(items):
    cases = collections.defaultdict(list)
    for item in items:
        if not item.get_closest_marker("slow"):
            cases[item.parent, item.originalname].append(item)
    return {item for each in cases.values() for item in sorted(each, key=_rank)[:QUICK_CASES]}


# This runs before `-k` and `-m` deselect anything, so they do not change a test's tier.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    chosen = set(items)
    if tier := config.getoption("--tier"):
        chosen = _quick(items) if tier == "quick" else chosen - _quick(items)
    if config.getoption("--sweep"):
        chosen = {item for item in chosen if "sample_size" in item.fixturenames}
        for item in chosen:
            item.add_marker(pytest.mark.timeout(0), append=False)
    if stride := config.getoption("--one-in"):
        chosen = {item for item in chosen if _rank(item) % stride == 0}
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = [item for item in items if item in chosen]
