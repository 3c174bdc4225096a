"""The pass that gives loops the form in which their independence can be seen."""
