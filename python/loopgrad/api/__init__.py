"""The public functions. `loopgrad` itself is where they are imported from."""
