from dataclasses import dataclass, replace
from pathlib import Path

from loopgrad.targets.fields import one_of
from loopgrad.targets.npu.target import Npu


@dataclass(frozen=True)
class Dsp(Npu):
    family: str = one_of("dsp")
    board: str = one_of("rev/a", "rev/b", default="rev/a")

    descriptions = Path(__file__).with_name("descriptions")
    short_names = ()

    @classmethod
    def backend_type(cls):
        from dsp_chip.backend import DspBackend

        return DspBackend

    def default_plan(self, shape, threads):
        return replace(super().default_plan(shape, threads), stage=())
