"""The limits that the environment and the control groups set on threads and memory."""

import os
import sys

import pytest

from helpers.processes import run, script
from loopgrad.runtime import _native
from loopgrad.support import cgroups, cores


@pytest.fixture
def groups(tmp_path, monkeypatch):
    """Gives this process 16 cores, and a function that puts it into mock control groups."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    for name in cores.VARIABLES:
        monkeypatch.delenv(name, raising=False)
    real = cgroups.folders("memory")
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)

    def enter(membership, root, kind, files):
        mount = tmp_path / "control groups"
        escaped = str(mount).replace(" ", r"\040")
        (tmp_path / "cgroup").write_text(f"9:cpuset:/other\n{membership}\n")
        (tmp_path / "mountinfo").write_text(
            f"20 1 8:1 / / rw - ext4 /dev/a rw\n30 20 0:5 {root} {escaped} rw shared:4 - {kind}\n"
        )
        for name, text in files.items():
            (mount / name).parent.mkdir(parents=True, exist_ok=True)
            (mount / name).write_text(f"{text}\n")
        _native.set_control_groups([*map(os.fsencode, cgroups.folders("memory"))])

    yield enter
    _native.set_control_groups([*map(os.fsencode, real)])


V1, V2 = "cgroup cgroup rw,cpu,cpuacct,memory", "cgroup2 cgroup2 rw"
IN_V1, IN_V2 = "3:cpu,cpuacct,memory:/job/step", "0::/job/step"


def v1_quota(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": 50000}


@pytest.mark.parametrize(
    ("membership", "root", "kind", "files", "threads"),
    [
        ("0::/", "/", V2, {"cpu.max": "400000 100000"}, 4),
        (IN_V2, "/", V2, {"job/step/cpu.max": "250000 100000", "else/cpu.max": "1 1"}, 2),
        (IN_V2, "/", V2, {"job/step/cpu.max": "max 100000", "job/cpu.max": "3 1"}, 3),
        (IN_V2, "/", V2, {"job/step/cpu.max": "10000 100000"}, 1),
        (IN_V2, "/", V2, {"job/step/cpu.max": "64 1"}, 16),
        (IN_V1, "/", V1, v1_quota("job/step", -1), 16),
        (IN_V1, "/", V1, v1_quota("job/step", 300000) | v1_quota("job", 250000), 5),
        (IN_V1, "/job/step", V1, v1_quota(".", 100000), 2),
        (IN_V1, "/else", V1, v1_quota(".", 100000), 16),
    ],
)
def test_the_tightest_cpu_quota_holds(groups, membership, root, kind, files, threads):
    groups(membership, root, kind, files)
    assert cores.thread_count() == threads


@pytest.mark.parametrize("limited", ["job", "job/step"])
@pytest.mark.parametrize(
    ("membership", "kind", "limit", "key"),
    [(IN_V1, V1, "memory.limit_in_bytes", "total_rss"), (IN_V2, V2, "memory.max", "anon")],
)
def test_the_tightest_memory_limit_holds(groups, limited, membership, kind, limit, key):
    files = {
        f"{each}/{limit}": "max" if kind == V2 else 2**63 - 4096 for each in ("job", "job/step")
    }
    files |= {f"{limited}/{limit}": 5000, f"{limited}/memory.stat": f"file 700\n{key} 2000"}
    groups(membership, "/", kind, files)
    assert _native.available_bytes() == 3000


@pytest.mark.parametrize(
    ("text", "threads"), [("3", 3), (" 4,2", 4), ("64", 16), ("", 16), ("0", 16), ("all", 16)]
)
def test_openmp_limits_the_default_thread_count(groups, monkeypatch, text, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", text)
    assert cores.thread_count() == threads
    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", "7")
    assert cores.thread_count() == 7


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/statm")
def test_a_compile_without_address_space_raises_and_can_be_repeated(tmp_path):
    code = """
        import resource

        def f(x):
            for _ in range(3):
                x = np.sin(x @ x) / 99
            return x

        lg.jit(lambda x: -x)(1.0)
        x, compiled = np.eye(99), lg.jit(f)
        for spare in (0, 3, 10, 25, 33, 35, 38, 90):
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + (spare << 20), -1))
            try:
                found = compiled(x)
            except MemoryError:
                found = None
            resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
            print("refused" if found is None else np.allclose(found, f(x)))
    """
    outcomes = run(script(tmp_path, code), LOOPGRAD_CACHE_DIR=str(tmp_path))
    assert [*dict.fromkeys(outcomes)] == ["refused", "True"]
