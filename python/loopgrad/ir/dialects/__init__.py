"""Op classes and reference pages, generated from dialects/ by the build."""
