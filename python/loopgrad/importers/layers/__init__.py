"""What the operators of all frameworks are made of.

These take and give traced arrays, on which NumPy's functions build `ops`. An operand may also be a
real array, if it is known when compiling.
"""
