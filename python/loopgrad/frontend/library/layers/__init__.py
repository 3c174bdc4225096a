"""The layers of neural networks, for `loopgrad.nn` and for the operators of imported models.

These take and give traced arrays, on which NumPy's functions build `ops`. An operand may also be a
real array, if it is known when compiling.
"""
