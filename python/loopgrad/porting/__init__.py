"""`loopgrad port`: what it takes to move a model to a target. Each phase gives plain data."""
