"""Derivatives of loops that stop on a tolerance. `transform` says how the modules fit together."""
