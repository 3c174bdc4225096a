"""NPUs with cube cores, vector cores and scratchpads. Their code runs on a simulator."""
