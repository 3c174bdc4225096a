"""From tasks to the `npu` dialect, and from that to the simulator's instructions."""
