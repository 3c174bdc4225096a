"""The functions of Python, NumPy and SciPy that a traced program may call."""
