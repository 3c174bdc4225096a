"""Special functions of traced floats, with their derivatives. Nothing here needs SciPy."""
