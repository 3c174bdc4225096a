"""Descriptions of machines: read from TOML files, or detected."""
