"""Formulas for the scalars and tensors of a nest, in terms of its indices."""
