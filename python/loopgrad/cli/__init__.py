"""The `loopgrad` and `loopgrad-opt` commands."""
