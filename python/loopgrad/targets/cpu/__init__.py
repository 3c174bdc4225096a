"""CPUs. Their code runs in this process."""
