"""Transformations of the tensor-level IR that several stages rely on."""
