"""Bringing other ways to write a loop that stops on a tolerance to one form."""
