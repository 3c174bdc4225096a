"""The parts of reverse mode that are particular to gathers and to products."""
