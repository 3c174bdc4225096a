"""DistributedDataParallel through the backend: two processes, with gloo on loopback."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

_SCRIPT = """
import copy, sys
import torch, torch.distributed as dist
from torch import nn
import loopgrad as lg

rank = int(sys.argv[1])
dist.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)


class Model(nn.Sequential):
    def forward(self, x):  # Within DDP, Dynamo skips PyTorch's own modules.
        for layer in self:
            x = layer(x)
        return x


# Small buckets make Dynamo split the graph, so that gradients are sent while others are computed.
for bucket_mb in (25, 1):
    torch._dynamo.reset()
    torch.manual_seed(0)
    model = Model(nn.Linear(16, 600), nn.Tanh(), nn.Linear(600, 600), nn.GELU(), nn.Linear(600, 1))
    alone, data = copy.deepcopy(model), torch.randn(3, 2, 8, 16)
    shared = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=bucket_mb)
    run = torch.compile(shared, backend="loopgrad", options={"fallback": False})
    with lg.routes() as ran:
        for module, call, batches in ((model, run, data[:, rank]), (alone, alone, data)):
            optimizer = torch.optim.SGD(module.parameters(), 0.1)
            for x in batches:
                optimizer.zero_grad()
                (call(x) - 1).square().mean().backward()
                optimizer.step()
    torch.testing.assert_close([*model.parameters()], [*alone.parameters()])
    assert ran.generated["aten.addmm.default"] == 9 and ran.generated["aten.mm.default"]
    assert not ran.fallback
dist.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it names Linux's loopback interface")
def test_two_processes_train_as_one_does(tmp_path):
    (script := tmp_path / "train.py").write_text(_SCRIPT)
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "LOOPGRAD_NUM_THREADS": "1"}
    commands = ([sys.executable, script, rank, tmp_path / "meeting"] for rank in "01")
    processes = [subprocess.Popen(command, env=environment) for command in commands]
    try:
        assert [process.wait(100) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
