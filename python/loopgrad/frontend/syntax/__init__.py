"""A function's syntax tree, its variables and its parameters."""
