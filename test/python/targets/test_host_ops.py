"""Each op that the host runs calls a method that the runtime has."""

import inspect

from mlir import ir

from helpers.paths import ROOT
from loopgrad.ir import walk
from loopgrad.ir.context import compiling
from loopgrad.runtime.device.call import Call
from loopgrad.targets.device import host_ops


def test_each_service_is_a_call_that_the_runtime_takes():
    text = (ROOT / "test/lit/dialects/device/round-trip.mlir").read_text(encoding="utf-8")
    with compiling():
        module = ir.Module.parse(text)
        found = [op for op in walk.nested(module.body) if op.name in host_ops.SERVICES]
        assert {op.name for op in found} == host_ops.SERVICES
        calls = {op.name: host_ops.runtime_call(op) for op in found}
        for method, arguments in calls.values():
            inspect.signature(getattr(Call, method)).bind(None, *arguments)
        assert calls["device.area"] == ("constants", [])
        assert calls["device.budget"] == ("budget", [0, 65536, 1, 0, 4096, 1, -1, 0])
        assert calls["device.budget.report"].arguments[1] == 1
