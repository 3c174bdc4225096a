"""Run-time recursion, as a loop with a stack of its own."""
