"""Traced values, the memory behind arrays, and the state of a trace."""
