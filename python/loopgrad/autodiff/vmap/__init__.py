"""Running the code of a `diff.map` on the whole batch at once."""
