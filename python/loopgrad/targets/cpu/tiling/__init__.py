"""Tiling in time: several steps of a loop run on one part of its arrays while that is in cache."""
