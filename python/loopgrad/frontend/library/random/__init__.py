"""`np.random`, with NumPy's own streams.

A generator's state is an array, which pure foreign calls take and give. So a replay, a second run
of a call and a pullback draw the same numbers again.
"""
