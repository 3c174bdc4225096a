"""An NPU's plans: their meaning, the default, the search space, and the cost model's features."""
