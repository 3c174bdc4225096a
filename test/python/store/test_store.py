"""The store loses nothing: to other tuners, to signals, to damage, or to bad lines."""

import contextlib
import json
import os
import signal
import sqlite3
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import loopgrad as lg
from helpers.paths import RELEASED
from helpers.processes import script
from helpers.tuning_cases import FACTORS, product
from loopgrad.store import database, exchange, queries

pytestmark = pytest.mark.usefixtures("empty_store")

VERSION_1 = RELEASED / "earlier" / "store.jsonl"
TUNER = """
    def f(a, b):
        return a @ b

    args = np.ones((61, 83), "f"), np.ones((83, 97), "f")
    lg.tune(f, *args, trials=int(sys.argv[1]), seed=int(sys.argv[2]), search="random")
"""


def start(folder, trials, seed):
    return subprocess.Popen(
        [*script(folder, TUNER), str(trials), str(seed)], stderr=subprocess.PIPE, text=True
    )


def stored_plans():
    return {row[3] for row in queries.dump()["trials"]}


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    return False


@pytest.mark.slow
def test_two_tuners_at_once(tmp_path):
    folders = [tmp_path / name for name in "ab"]
    tuners = [folder.mkdir() or start(folder, 16, seed) for seed, folder in enumerate(folders)]
    for tuner in tuners:
        assert "16 trials" in tuner.communicate()[1] and tuner.returncode == 0
    assert len(stored_plans()) == 1 + 32


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_keeps_its_trials_and_leaves_no_worker(tmp_path, stop):
    tuner = start(tmp_path, 10_000, 0)
    assert "8 of 10000 trials" in tuner.stderr.readline()
    children = Path(f"/proc/{tuner.pid}/task/{tuner.pid}/children")
    workers = children.read_text().split() if children.exists() else []
    tuner.send_signal(stop)
    tuner.communicate()
    while any(map(is_running, workers)):
        time.sleep(0.1)
    before = stored_plans()
    assert len(before) >= 1 + 8
    lg.tune(product, *FACTORS, trials=4, search="random", progress=False, table=False)
    assert len(stored_plans() - before) == 4


def fill():
    rows, bad = exchange.read([VERSION_1])
    assert not bad
    queries.merge(rows)


def truncate(path):
    os.truncate(path, 6000)


def drop_a_table(path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.execute("DROP TABLE plans")


@pytest.mark.parametrize(
    "damage", [lambda path: path.write_text("junk" * 999), truncate, drop_a_table]
)
def test_a_damaged_store_is_moved_aside(empty_store, damage):
    fill()
    damage(empty_store)
    content = empty_store.read_bytes()
    with pytest.warns(UserWarning, match="damaged"):
        found = lg.jit(lambda a, b: a @ b)(*FACTORS)
    np.testing.assert_allclose(found, product(*FACTORS), atol=1e-4)
    (aside,) = empty_store.parent.glob("tuning.sqlite*")
    assert aside != empty_store and aside.read_bytes() == content
    fill()
    assert stored_plans()


def test_a_newer_store_is_left_alone(empty_store):
    fill()
    with contextlib.closing(sqlite3.connect(empty_store)) as connection:
        connection.execute("PRAGMA user_version = 2")
    content = empty_store.read_bytes()
    with pytest.warns(UserWarning, match="version 2"):
        assert lg.kernels(product, *FACTORS)[0].source == "default"
    with pytest.raises(lg.Error, match="version 2"):
        lg.tune(product, *FACTORS, trials=1)
    assert empty_store.read_bytes() == content


def test_a_locked_store_is_not_a_damaged_one(empty_store, monkeypatch):
    fill()
    monkeypatch.setattr(database, "_READ_WAIT_SECONDS", 0)
    with contextlib.closing(sqlite3.connect(empty_store)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        with pytest.warns(UserWarning, match="locked"):
            assert lg.kernels(product, *FACTORS, target="avx2")[0].source == "default"
    assert lg.kernels(product, *FACTORS, target="avx2")[0].source == "pinned"


def test_a_folder_that_cannot_be_written(empty_store):
    empty_store.parent.write_text("a file")
    assert lg.jit(lambda a, b: a @ b)(*FACTORS).shape == (61, 97)
    with pytest.raises(lg.Error, match="cannot use the tuning store"):
        lg.tune(product, *FACTORS, trials=1)


def test_version_1_opens_whole():
    fill()
    assert exchange.to_bytes(queries.dump(), VERSION_1) == VERSION_1.read_bytes()
    (record,) = queries.trials_in(queries.dump())
    assert len(record.trials) == len(stored_plans())
    assert lg.kernels(product, *FACTORS, target="avx2")[0].source == "pinned"


def test_bad_lines_are_numbered_and_the_rest_is_kept(tmp_path):
    lines = VERSION_1.read_text().splitlines()
    trial = json.loads(lines[2])
    changes = [
        {"seconds": -1},
        {"seconds": None},
        {"plan": "lanes = 4"},
        {"version": 2},
        {"machine": "mine"},
        {"table": "x"},
    ]
    wrong = [lines[2][:50], "[]", *(json.dumps(trial | each) for each in changes)]
    (path := tmp_path / "a.jsonl").write_text(
        "\r\n".join([lines[0], "", *wrong, *lines[1:]]), "utf-8-sig"
    )
    rows, bad = exchange.read([path])
    assert [each.line for each in bad] == list(range(3, 3 + len(wrong)))
    assert rows == exchange.read([VERSION_1])[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_exports_as_editors_save_them_can_be_joined(tmp_path, encoding, newline):
    lines = [line + newline for line in VERSION_1.read_text().splitlines()]
    parts = ("".join(part).encode(encoding) for part in (lines[:3], lines[3:]))
    (path := tmp_path / "a.jsonl").write_bytes(b"".join(parts))
    assert exchange.read([path]) == exchange.read([VERSION_1])


def test_merging_adds_what_is_new_and_keeps_the_faster_plan():
    fill()
    assert not +queries.merge(exchange.read([VERSION_1])[0])
    machine, key, _, plan, _ = queries.dump()["plans"][0]
    for name, speedup in (("slow", 1.1), ("fast", 1.5), ("middling", 1.2)):
        queries.merge(
            {
                "plans": [
                    (machine, key, "some compiler", name, speedup),
                    (machine, key, "pinned", name, 1.0),
                ]
            }
        )
    assert [row[3] for row in queries.dump()["plans"]] == [plan, "fast"]
