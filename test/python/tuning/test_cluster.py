"""Tuning on a Ray cluster of three nodes, all on loopback."""

import json
import os
import socket
import subprocess
import sys

import pytest

import loopgrad as lg
from helpers.processes import script
from helpers.tuning_cases import FACTORS, product

# Ray's API server asks cloud metadata services where it is, even with usage statistics off.
CLUSTER = """
    import json, signal, time
    import ray
    from ray._private.node import Node
    from ray.cluster_utils import Cluster
    from loopgrad.store import queries
    from loopgrad.tuning import cluster as benches

    Node.start_api_server = lambda *_, **__: None
    cluster = Cluster()
    settings = {"node_ip_address": "127.0.0.1", "object_store_memory": 80 << 20}
    cluster.add_node(num_cpus=2, include_dashboard=False, **settings)
    others = [cluster.add_node(num_cpus=1, **settings) for _ in range(2)]
    measure_on, losses = benches.ClusterBench._measure_on, {1: [], 2: []}

    class SlowToRestart(benches.Node):
        def __init__(self, *arguments):
            time.sleep(4 * ray.get_runtime_context().was_current_actor_reconstructed)
            super().__init__(*arguments)

    def killing(self, shares, call, deadline):
        '''Kill the only actor of one kind, and a whole node of the kind that has two.'''
        if losses[self.threads] or len(shares) != {1: 2, 2: 1}[self.threads]:
            return measure_on(self, shares, call, deadline)
        victim = next(iter(shares))
        where = lambda _: (os.getpid(), ray.get_runtime_context().get_node_id())
        pid, node = ray.get(victim.__ray_call__.remote(where))
        os.kill(pid, signal.SIGKILL)
        for doomed in (x for x in others if x.node_id == node):
            cluster.remove_node(doomed)
        found = measure_on(self, shares, call, deadline)
        losses[self.threads].append(len(shares) - len(found))
        return found

    def f(a, b):
        return a @ b

    benches.ClusterBench._measure_on, benches.Node = killing, SlowToRestart
    args = np.ones((61, 83), "f"), np.ones((83, 97), "f")
    try:
        result = lg.tune(f, *args, trials=56, ray=cluster.address)
    finally:
        cluster.shutdown()
    kinds = result, *result.others
    groups = [(x.machine.split(", ")[1], x.trials, x.failed, bool(x.before)) for x in kinds]
    stored = sorted((x.machine.threads, len(x.trials)) for x in queries.trials_in(queries.dump()))
    print(json.dumps([groups, stored, losses]))
"""
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_nodes_are_grouped_and_losing_one_loses_no_trial(tmp_path, empty_store):
    pytest.importorskip("ray")
    done = subprocess.run(
        script(tmp_path, CLUSTER), env=os.environ | LOOPBACK_ONLY, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    groups, stored, losses = json.loads(done.stdout.splitlines()[-1])
    assert groups == [["2 threads", 56, 0, True], ["1 thread", 56, 0, False]]
    assert stored == [[1, 57], [2, 57]]
    assert losses == {"1": [1], "2": [1]}


def test_an_address_where_nothing_listens(empty_store):
    pytest.importorskip("ray")
    with socket.socket() as silent, pytest.raises(lg.Error, match="cannot reach Ray"):
        silent.bind(("127.0.0.1", 0))
        lg.tune(product, *FACTORS, trials=1, ray=f"127.0.0.1:{silent.getsockname()[1]}")


def test_without_ray(empty_store, monkeypatch):
    monkeypatch.delitem(sys.modules, "loopgrad.tuning.cluster", raising=False)
    monkeypatch.delattr("loopgrad.tuning.cluster", raising=False)
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(lg.Error, match='extra "ray"'):
        lg.tune(product, *FACTORS, trials=1, ray="127.0.0.1:1")
