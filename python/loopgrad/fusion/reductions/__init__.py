"""Fusion through reductions: large intermediates are computed a tile at a time."""
