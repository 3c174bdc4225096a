"""Running the stages in order, and remembering the result."""
