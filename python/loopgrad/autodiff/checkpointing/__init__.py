"""Gradients that run forward code again: under a memory budget, and for checkpoints."""
