"""The scan for CUDA dependencies."""

import json
import os

import pytest

from loopgrad.porting.scan import scan

_TRAINING = '''"""Runs on "cuda"; see torch.cuda."""
import torch as t
import torch.distributed as dist
from torch.backends import cudnn
from flash_attn import flash_attn_func
raise SystemExit("this must never run")
# x.cuda() is only a comment
cudnn.benchmark = True
dist.init_process_group("nccl")
model = (t.nn.Linear(2, 2)
    .cuda())
if model.weight.is_cuda and t.cuda.is_available():
    x = t.zeros(3, device=f"cuda:{rank}")
barracuda = "barracuda"
'''


def _found(root):
    result = scan(root)
    assert all(each.replacement for each in result.findings)
    return result, {(x.file, x.line, x.kind) for x in result.findings}


def test_python(tmp_path):
    (tmp_path / "train.py").write_text(_TRAINING)
    result, found = _found(tmp_path)
    expected = {
        4: "cuDNN",
        5: "CUDA-only package",
        8: "cuDNN",
        9: "NCCL",
        11: ".cuda()",
        13: "CUDA device",
    }
    listed = [*expected.items(), (12, "is_cuda"), (12, "torch.cuda")]
    assert found == {("train.py", *each) for each in listed}
    assert result.apis.used == 5 and result.apis.share == 0.6


def test_other_files(tmp_path):
    (tmp_path / "ops").mkdir()
    (tmp_path / "ops" / "scan.cu").write_bytes(b"\xff")
    (tmp_path / "requirements.txt").write_text("numpy\n# triton\ncupy-cuda12x==13\nflash-attn\n")
    (tmp_path / "run.sh").write_text("export NCCL_DEBUG=INFO\n")
    cells = [{"cell_type": "code", "source": ["%time 1\n", "x.cuda()"]}]
    (tmp_path / "look.ipynb").write_text(json.dumps({"cells": cells}))
    (tmp_path / "env").mkdir()
    (tmp_path / "env" / "pyvenv.cfg").touch()
    (tmp_path / "env" / "other.py").write_text("x.cuda()")
    assert _found(tmp_path)[1] == {
        ("ops/scan.cu", 1, "CUDA source"),
        ("requirements.txt", 3, "CUDA-only package"),
        ("requirements.txt", 4, "CUDA-only package"),
        ("run.sh", 1, "NCCL"),
        ("look.ipynb", 2, ".cuda()"),
    }


def test_encodings(tmp_path):
    code = "名字 = 1\r\n\x0c\r\nx = 名字.cuda()  # 移到显卡\r\n"
    for encoding in ("gbk", "utf-16", "utf-8-sig"):
        (tmp_path / f"{encoding}.py").write_bytes(code.encode(encoding))
    result, _ = _found(tmp_path)
    assert [(x.line, x.code) for x in result.findings] == [(3, "x = 名字.cuda()  # 移到显卡")] * 3
    assert not result.unread


@pytest.mark.parametrize(
    ("encoding", "head", "line"),
    [
        ("koi8-r", "# coding: koi8-r", "имя = x.cuda()"),
        ("shift_jis", "#!/usr/bin/env python\n# -*- coding: shift_jis -*-", "x.cuda('表')"),
        ("latin-1", "# coding=latin-1", "été = x.cuda()"),
        ("utf-8", "open(path, encoding='gbk')", "名字 = x.cuda()"),
        ("gbk", "model = Net(width=256, depth=4)\n" * 300, "x.cuda()  # 加载模型"),
        ("utf-8", "#" * 300_000, "été = x.cuda()"),
    ],
    ids=["declared", "declared second", "latin", "not a declaration", "little GBK", "late UTF-8"],
)
def test_an_encoding_is_not_mistaken(tmp_path, encoding, head, line):
    (tmp_path / "a.py").write_bytes(f"{head}\n{line}\n".encode(encoding))
    result = scan(tmp_path)
    assert [each.code for each in result.findings] == [line] and not result.unread


def test_what_cannot_be_parsed_is_listed_and_searched(tmp_path):
    (tmp_path / "old.py").write_text("print 'hello'\nx = y.cuda()\n")
    (tmp_path / "binary.py").write_bytes(bytes(range(256)))
    (tmp_path / "deep.py").write_text("x = " + "1 + " * 50_000 + "1")
    (tmp_path / "dangling.py").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.py")
    (tmp_path / "z.py").write_text("x.is_cuda")
    result, found = _found(tmp_path)
    assert found == {("old.py", 2, ".cuda()"), ("z.py", 1, "is_cuda")}
    assert {x.file for x in result.unread} == {
        f"{x}.py" for x in "old binary deep dangling pipe".split()
    }
