"""Tuning a program's choices, each of whose candidates is timed as a whole program."""
