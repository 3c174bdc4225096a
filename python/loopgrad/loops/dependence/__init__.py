"""The dependence analysis of `scf.for` on tensors."""
