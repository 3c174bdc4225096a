"""Functions that call themselves at run time."""
