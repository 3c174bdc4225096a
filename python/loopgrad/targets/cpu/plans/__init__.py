"""A CPU's plans: the default, the search space, and the cost model's features."""
