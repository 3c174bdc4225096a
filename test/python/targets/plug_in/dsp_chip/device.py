from loopgrad.runtime.device.npu import NpuSimulator


class DspDevice(NpuSimulator):
    def __init__(self, description):
        super().__init__(description)
        self.name = f"dsp-on-{description['board']}"
