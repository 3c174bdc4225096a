"""Element loops: which of their iterations depend on each other, and the passes that use that."""
