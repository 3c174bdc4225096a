"""Default plans, and spaces of plans, for GPUs and NPUs."""
