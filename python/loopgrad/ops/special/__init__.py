"""Special functions of one float32 or float64, without branches, so that they vectorize anywhere.

These are approximations and are never differentiated. `frontend.library.special` has the rules.
"""
