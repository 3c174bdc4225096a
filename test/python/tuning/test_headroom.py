"""What tuning is predicted to save."""

import pytest

from loopgrad.targets import registry
from loopgrad.tuning import headroom


@pytest.mark.parametrize("target", ["avx2", "sm_90", "npu-910b"])
def test_only_a_kernel_far_from_its_roofline_promises_a_gain(target):
    hardware = registry.resolve(target)
    assert 0.3 < headroom.saving(hardware, 2, 1.0, 1e9, 1 << 20) < 1
    assert headroom.saving(hardware, 2, 1.0, 1e15, 1 << 20) == 0
    assert headroom.saving(hardware, 2, 1.0, 1e9, 1 << 44) == 0
    assert headroom.saving(hardware, 2, 1e-6, 100, 400) == 0
