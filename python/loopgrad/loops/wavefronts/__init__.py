"""Skewing nests whose cells depend on their neighbours, so that a diagonal is a vector."""

LEAST_ROWS = 4
"""A strip has more rows than any cell is away from those that it reads."""
