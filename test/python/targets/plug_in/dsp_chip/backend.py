from mlir import ir

from dsp_chip.target import Dsp
from loopgrad.ir.passes import Pass, option
from loopgrad.targets import registry
from loopgrad.targets.npu.backend import NpuBackend


class NameBoard(Pass):
    """Record the board in the module."""

    name = "dsp-name-board"
    target: str = option("dsp-1", "The description")

    def run(self, module):
        board = registry.resolve_as(Dsp, self.target).board
        module.attributes["dsp.board"] = ir.StringAttr.get(board)


class DspBackend(NpuBackend):
    def preparing(self):
        return [*super().preparing(), self.for_target(NameBoard)]
