"""The places at which a pass could do one of several things, and which of them it does."""
