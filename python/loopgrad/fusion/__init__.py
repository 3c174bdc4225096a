"""Regrouping generics: across the iterations of a loop, and then into fused kernels."""
