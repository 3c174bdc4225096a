"""Differentiation of tensor-level IR. Its output is IR of the same kind, so any order follows."""
