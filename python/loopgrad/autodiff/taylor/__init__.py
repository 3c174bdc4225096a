"""Taylor mode: all derivatives along one direction, at polynomial cost."""
