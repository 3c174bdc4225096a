"""The shipped model of choices. `benchmarks/pretrain_choices.py train` writes this file."""

WEIGHTS: dict[str, tuple[float, ...]] = {}
