"""Generators of the programs that the model of choices learns from. None is a benchmark.

Each module lists some in `GENERATORS`. One takes a NumPy generator, and makes a function and its
arguments.
"""
