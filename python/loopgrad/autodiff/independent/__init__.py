"""Reverse mode for loops whose iterations are independent, which store nothing across them."""
