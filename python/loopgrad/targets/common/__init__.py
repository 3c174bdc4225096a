"""Lowering helpers that every family uses."""
