"""Running the code of a `diff.map` on many lanes at once."""
