"""Emitting the masked code of a loop that has lanes."""
