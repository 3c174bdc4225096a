"""The model that is being ported, in each framework."""
