"""Tracing loopgrad's own functions: derivatives, `vmap`, `taylor`, solvers and custom rules."""
