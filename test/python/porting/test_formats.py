"""Files in format 1, as they were first written. Every later release must read these."""

import json

import numpy as np
import pytest
from ml_dtypes import bfloat16

import loopgrad as lg
from loopgrad.porting import baselines, locks

_RECORD = {
    "format": "loopgrad port record",
    "version": 1,
    "weights": "ab12",
    "device": "a GPU",
    "versions": {"torch": "2.13.0"},
    "seconds": 0.5,
    "operators": {"aten.mm.default": 0.25},
    "inputs": ["int64"],
    "outputs": ["bfloat16"],
}
_LOCK = {
    "format": "loopgrad port lock",
    "version": 1,
    "exclude": ["aten.gelu.default"],
    "model": {"weights": "ab12", "inputs": "float32[2, 3]", "number of operators": 4},
    "versions": {"torch": "2.13.0"},
    "target": {"name": "avx2", "threads": 2},
    "routes": {"aten.mm.default": "generated"},
    "plans": {"2x3-00ff": "order = [0, 1]"},
}


def _record(path, **changes):
    manifest = np.frombuffer(json.dumps(_RECORD | changes).encode(), np.uint8)
    np.savez(path, manifest=manifest, input0=np.arange(3), output0=np.float32([0.5, 3]))
    return baselines.read(path)


def test_a_record(tmp_path):
    found = _record(tmp_path / "old.npz")
    (tmp_path / "new").write_bytes(baselines.to_bytes(found))
    for each in (found, baselines.read(tmp_path / "new")):
        assert each[:5] == ("ab12", "a GPU", {"torch": "2.13.0"}, 0.5, {"aten.mm.default": 0.25})
        assert each.inputs[0].tolist() == [0, 1, 2]
        assert each.outputs[0].tobytes() == np.array([0.5, 3], bfloat16).tobytes()


def test_a_lock(tmp_path):
    (path := tmp_path / "lock").write_text(json.dumps(_LOCK))
    assert locks.read(path) == _LOCK


def test_a_newer_format_is_named(tmp_path):
    (path := tmp_path / "lock").write_text(json.dumps(_LOCK | {"version": 2}))
    with pytest.raises(lg.Error, match="needs a newer loopgrad"):
        locks.read(path)
    with pytest.raises(lg.Error, match="needs a newer loopgrad"):
        _record(tmp_path / "record.npz", version=2)
