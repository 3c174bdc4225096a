"""Run-time branches and loops, and the lists and iterables that they work on."""
