"""Importing this adds all of `np.random` to the tables."""

from loopgrad.frontend.library.random import distributions, seeding, selections  # noqa: F401
from loopgrad.frontend.library.random.streams import Stream

__all__ = ["Stream"]
