"""Random programs and damaged files for the whole compiler. `make fuzz` is the long run."""
