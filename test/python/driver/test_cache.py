"""The compile cache on disk."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from helpers.processes import run, script
from loopgrad.driver import cache
from loopgrad.dtypes import BOOL, F64
from loopgrad.errors import Span
from loopgrad.runtime.executable import Check, Executable, Port

KEY, OTHER_KEY, TRIMMING_KEY = "a" * 64, "b" * 64, "0" * 64

# Prints how many functions were built rather than loaded, a result, and a failed check's line.
PROGRAM = """
    from loopgrad.driver import pipeline

    built, build = [], pipeline.build
    pipeline.build = lambda *args: built.append(1) or build(*args)
    SCALE = int(os.environ.get("SCALE", 2))

    @lg.grad
    def f(x, k):
        return x[k]**SCALE

    slope = f(np.array([3.0]), 0)[0]
    try:
        f(np.array([3.0]), 1)
    except IndexError as error:
        print(len(built), slope, "x[k]**SCALE" in str(error))
"""


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPGRAD_CACHE_DIR", str(tmp_path / "cache"))


def executable(code=b"\n\0code"):
    checks = [Check("IndexError: out", Span("f.py", 1, 2, 3)), Check("plain", None)]
    return Executable(code, "main", [Port(F64, [2, -1])], [Port(BOOL, None)], checks)


def stored(key):
    cache.store(key, executable())
    return next(cache.directory().glob(f"{key}*"))


@pytest.mark.slow
def test_a_new_process_loads_the_entry_and_rebuilds_a_damaged_one(tmp_path):
    command = script(tmp_path, PROGRAM)
    assert run(command) == ["1", "6.0", "True"]
    assert run(command) == ["0", "6.0", "True"]
    ((path, status),) = cache.entries()
    os.truncate(path, status.st_size - 100)
    assert run(command) == ["1", "6.0", "True"]
    assert path.stat().st_size == status.st_size
    assert run(command, SCALE="3")[1:] == ["27.0", "True"]


@pytest.mark.slow
def test_processes_that_compile_the_same_function_at_once(tmp_path):
    command = script(tmp_path, PROGRAM)
    children = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert [child.communicate()[0].split()[1:] for child in children] == [["6.0", "True"]] * 3
    (path,) = cache.directory().iterdir()
    assert cache.load(path.stem) is not None


def test_an_entry_comes_back_as_it_was_stored():
    assert cache.load(KEY) is None
    stored(KEY)
    assert cache.load(KEY) == executable()


def test_every_truncation_and_every_changed_byte_is_a_miss():
    path = stored(KEY)
    data = path.read_bytes()
    for k in range(len(data)):
        for damaged in (data[:k], data[:k] + bytes([data[k] ^ 1]) + data[k + 1 :], data + data[k:]):
            path.write_bytes(damaged)
            assert cache.load(KEY) is None


def test_an_entry_under_another_name_is_a_miss():
    os.replace(stored(KEY), stored(OTHER_KEY))
    assert cache.load(OTHER_KEY) is None


def test_another_users_entry_is_not_run(monkeypatch):
    stored(KEY)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert cache.load(KEY) is None


def test_readers_never_see_half_an_entry():
    versions = [executable(bytes([k]) * (k << 18)) for k in range(1, 5)]

    def work(version):
        for _ in range(20):
            cache.store(KEY, version)
            assert cache.load(KEY) in versions

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, versions))
    assert len(list(cache.directory().iterdir())) == 1


def test_a_failed_write_keeps_the_old_entry_and_leaves_nothing(monkeypatch):
    def disk_full(*_):
        raise OSError("no space left on device")

    path = stored(KEY)
    monkeypatch.setattr(os, "replace", disk_full)
    cache.store(KEY, executable(b"new"))
    assert cache.load(KEY) == executable()
    assert list(cache.directory().iterdir()) == [path]


def test_a_cache_that_cannot_be_written_only_costs_a_compile(tmp_path):
    (tmp_path / "cache").write_text("a file, where the folder should be")
    assert run(script(tmp_path, PROGRAM)) == ["1", "6.0", "True"]
    assert cache.entries() == []


def test_trimming_keeps_what_was_used_last(monkeypatch):
    used, unused = stored(KEY), stored(OTHER_KEY)
    os.utime(used, (1, 1))
    os.utime(unused, (2, 2))
    cache.load(KEY)
    monkeypatch.setattr(cache, "MAX_BYTES", 2 * used.stat().st_size)
    assert {stored(TRIMMING_KEY), used} == set(cache.directory().iterdir())


def test_trimming_removes_what_a_killed_writer_left_but_not_a_write_in_progress():
    stored(KEY)
    abandoned, current = (cache.directory() / f"{name}.partial" for name in ("old", "new"))
    abandoned.write_bytes(b"half")
    current.write_bytes(b"half")
    os.utime(abandoned, (1, 1))
    stored(TRIMMING_KEY)
    assert (abandoned.exists(), current.exists(), len(cache.entries())) == (False, True, 2)
