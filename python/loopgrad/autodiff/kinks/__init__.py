"""Rewriting smooth functions that are written through a kink, before they are differentiated."""
